/* Restartable sequences. The kernel restarts only the range of addresses that a thread's descriptor
 * gives, so a critical section is copied whole, with a descriptor of its own and nothing added
 * inside it. Its instructions are counted at each exit. An attempt that is aborted counts none.
 */
#include "trace/x86/region.h"

#include "process/memory.h"

#include <inttypes.h>

enum { LONGEST_SECTION = TS_MAX_BLOCK_LENGTH * TS_LONGEST_X86, SIGNATURE_SIZE = 4 };

const struct ts_critical_section *ts_critical_section_at(const struct ts_code_module *module,
                                                         uint64_t address)
{
    for (unsigned i = 0; module->critical_sections && i < module->critical_sections->len; i++)
        if (g_array_index(module->critical_sections, struct ts_critical_section, i).start_ip ==
            address)
            return &g_array_index(module->critical_sections, struct ts_critical_section, i);
    return NULL;
}

/* A descriptor is stored by the last instruction before its section, so its address is taken in the
 * same function, shortly before. */
void ts_look_for_critical_section(struct ts_region *region,
                                  const struct ts_x86_instruction *instruction)
{
    enum { LOWEST_ADDRESS = 1 << 16 };
    struct ts_critical_section section;
    bool takes_address = !instruction->relative_modrm || instruction->reg != NO_REGISTER;
    if (!takes_address || instruction->target % sizeof section ||
        instruction->target < LOWEST_ADDRESS ||
        ts_remote_read(region->space->reader, instruction->target, &section, sizeof section) !=
            sizeof section)
        return;
    if (!section.version && ts_range_holds(region->function.part, section.start_ip) &&
        section.post_commit_offset &&
        section.post_commit_offset <= region->function.part.end - section.start_ip &&
        section.abort_ip - section.start_ip >= section.post_commit_offset &&
        ts_range_holds(region->module->traced.range, section.abort_ip) &&
        !ts_critical_section_at(region->module, section.start_ip))
        g_array_append_val(region->module->critical_sections, section);
}

static bool leaves(const struct ts_critical_section *section,
                   const struct ts_x86_instruction *instruction)
{
    return instruction->form == TS_FORM_BRANCH &&
           instruction->target - section->start_ip >= section->post_commit_offset;
}

/* False unless it is straight code whose only branches lead out of it. */
static bool read_section(struct ts_region *region, const struct ts_critical_section *section)
{
    uint8_t bytes[LONGEST_SECTION];
    size_t size = ts_read_code(region->space, section->start_ip, bytes,
                               MIN(section->post_commit_offset, sizeof bytes));
    for (size_t used = 0; used < section->post_commit_offset;) {
        struct ts_x86_step *step = &region->steps[region->step_count++];
        *step = (struct ts_x86_step){.flags_live = TS_ALL_FLAGS};
        ts_x86_read_instruction(bytes + used, size - used, section->start_ip + used,
                                &step->instruction);
        used += step->instruction.length;
        if (step->instruction.form == TS_FORM_REPEAT)
            step->instruction.form = TS_FORM_PLAIN;
        if (region->step_count > TS_MAX_BLOCK_LENGTH ||
            (step->instruction.form > TS_FORM_NOTHING && !leaves(section, &step->instruction)))
            return false;
    }
    return true;
}

/* Counts the section's first `count` instructions, and goes on to `target`. */
static void emit_section_exit(struct ts_region *region, unsigned count, uint64_t target)
{
    struct ts_x86_space *space = region->space;
    ts_emit_reclaim_r11(region, true);
    if (count) {
        struct ts_counted_block part = *ts_counted_of(space, region->first_block);
        part.count = count;
        part.cell = 0;
        uint32_t index = ts_code_table_add_block(&space->code, part, NULL);
        ts_emit_clock(&space->assembler, count);
        ts_emit_flagless_count(&space->assembler, ts_counted_block(&space->code, index)->cell);
        ts_probes_begin(&region->probes, ts_simulates(space->request));
        ts_probe_costs(&region->probes, ts_block_instructions(&space->code, &part), count);
        ts_probes_end(&region->probes);
    }
    ts_emit_branch(region, ALWAYS, &region->steps[count ? count - 1 : 0], target, 0);
}

void ts_emit_critical_section(struct ts_region *region, const struct ts_critical_section *section)
{
    struct ts_x86_space *space = region->space;
    struct ts_x86_emitter *a = &space->assembler;
    if (!read_section(region, section)) {
        (void)ts_fail(&space->error,
                      "%s has a restartable sequence at 0x%" PRIx64 " that is not straight code, "
                      "which cannot be traced",
                      space->name, (uint64_t)section->start_ip);
        return;
    }
    a->at += -a->at % sizeof *section;
    uint32_t descriptor = a->at, exits[TS_MAX_BLOCK_LENGTH] = {0};
    a->at += sizeof *section;
    ts_begin_block(region, region->steps, region->step_count, 0);
    ts_block(space, region->first_block)->critical = true;
    uint32_t marks = space->marks->len;

    /* Nothing may come between the store and the range, so two registers are restored inside it. */
    ts_emit_lend_r11(region);
    store(a, gs(TS_GS_R10), R10);
    emit_relative(a, OP_LEA, R10, descriptor);
    load(a, R11, gs(TS_GS_RSEQ));
    store(a, based(R11, offsetof(struct rseq, rseq_cs)), R10);
    uint32_t start = a->at;
    load(a, R10, gs(TS_GS_R10));
    load(a, R11, gs(TS_GS_R11));
    for (unsigned i = 0; i < region->step_count; i++) {
        const struct ts_x86_instruction *instruction = &region->steps[i].instruction;
        if (instruction->form == TS_FORM_BRANCH)
            exits[i] = branch(a, jump_opcode(instruction->condition), 0);
        else
            ts_emit_copy(region, instruction);
    }
    struct ts_critical_section copy = *section;
    copy.start_ip = ts_remote_code(space, start);
    copy.post_commit_offset = a->at - start;
    g_array_set_size(space->marks, marks);

    emit_section_exit(region, region->step_count, section->start_ip + section->post_commit_offset);
    for (unsigned i = 0; i < region->step_count; i++)
        if (exits[i]) {
            aim(a, exits[i], a->at);
            emit_section_exit(region, i + 1, region->steps[i].instruction.target);
        }
    ts_read_code(space, section->abort_ip - SIGNATURE_SIZE, a->code + a->at, SIGNATURE_SIZE);
    a->at += SIGNATURE_SIZE;
    copy.abort_ip = ts_remote_code(space, a->at);
    load(a, R10, gs(TS_GS_R10));
    load(a, R11, gs(TS_GS_R11));
    emit_section_exit(region, 0, section->abort_ip);
    memcpy(a->code + descriptor, &copy, sizeof copy);
}
