#include "core/isa/bare_metal.h"

#include "core/isa/arm.h"
#include "core/isa/riscv.h"

#include <elf.h>

enum { WORD = 4 };

static enum ts_return_kind return_kind(const struct ts_abi *abi, uint64_t pointer)
{
    const uint32_t fixed = 0xffffff82, exc_return = 0xffffff80;
    if (abi->elf_machine != EM_ARM)
        return TS_RETURN_TO_CODE;
    if (pointer == UINT32_MAX)
        return TS_RETURN_TO_NOTHING;
    return (pointer & fixed) == exc_return ? TS_RETURN_FROM_EXCEPTION : TS_RETURN_TO_CODE;
}

static bool pop(const struct ts_stopped_machine *machine, uint32_t *sp, uint64_t *out)
{
    *sp += WORD;
    return machine->read_word(machine->context, *sp - WORD, out);
}

static bool pop_registers(const struct ts_stopped_machine *machine, uint32_t *sp, uint64_t list,
                          struct ts_registers *registers)
{
    TS_EACH_BIT (reg, list)
        if (!pop(machine, sp, &registers->values[reg]))
            return false;
    registers->known |= list;
    return true;
}

/* s0 to s15, FPSCR and VPR. Secure code may have s16 to s31 stacked as well. */
static uint32_t size_of_floats(const struct ts_stopped_machine *machine, uint64_t exc_return)
{
    enum { TREAT_AS_SECURE = 1 << 26 };
    const uint32_t fpccr_address = 0xe000ef34;
    uint64_t fpccr;
    if (exc_return & TS_EXC_NO_FLOATS)
        return 0;
    bool has_all = exc_return & TS_EXC_SECURE_STACK &&
                   machine->read_word(machine->context, fpccr_address, &fpccr) &&
                   fpccr & TREAT_AS_SECURE;
    return (has_all ? 34 : 18) * WORD;
}

static bool unstack(const struct ts_stopped_machine *machine, uint64_t exc_return,
                    struct ts_registers *registers)
{
    enum { XPSR_REALIGNED = 1 << 9, SIGNATURE_SIZE = 8 };
    struct ts_cortex_m_state *state = machine->system_registers;
    uint32_t sp = (uint32_t)registers->values[ARM_SP];
    uint64_t pc, xpsr;
    /* The other security state has stack pointers of its own. */
    if (!(exc_return & TS_EXC_SECURE_STACK) != !(exc_return & TS_EXC_TAKEN_SECURE))
        return false;
    if (exc_return & TS_EXC_THREAD && exc_return & TS_EXC_PROCESS_STACK &&
        !(state && state->read_psp(state, &sp)))
        return false;
    if (!(exc_return & TS_EXC_DEFAULT_STACKING)) {
        sp += SIGNATURE_SIZE;
        if (!pop_registers(machine, &sp, TS_BITS(4, ARM_FP), registers))
            return false;
    }
    if (!pop_registers(machine, &sp, TS_BITS(0, 3) | TS_BIT(ARM_IP) | TS_BIT(ARM_LR), registers) ||
        !pop(machine, &sp, &pc) || !pop(machine, &sp, &xpsr))
        return false;
    /* The processor makes the same check of the frame. */
    if (!(xpsr & TS_XPSR_EXCEPTION) != !!(exc_return & TS_EXC_THREAD))
        return false;
    registers->values[ARM_SP] =
        sp + size_of_floats(machine, exc_return) + (xpsr & XPSR_REALIGNED ? WORD : 0);
    registers->known |= TS_BIT(ARM_SP);
    registers->pc = pc & ~(uint64_t)TS_MODE_POINTER_BIT;
    registers->mode = TS_MODE_POINTER_BIT;
    if (state)
        state->xpsr = (uint32_t)xpsr;
    return true;
}

const struct ts_environment ts_bare_metal = {
    .name = "bare metal",
    .privileged = true,
    .constants_among_code = true,
    .return_kind = return_kind,
    .unstack = unstack,
};

uint64_t ts_system_registers(const struct ts_abi *abi)
{
    return abi->elf_machine == EM_ARM ? TS_BIT(ARM_PSP) : TS_BITS(TS_RISCV_MEPC, TS_RISCV_MSCRATCH);
}

unsigned ts_trap_pc_register(const struct ts_abi *abi)
{
    return abi->elf_machine == EM_ARM ? TS_NO_REGISTER : TS_RISCV_MEPC;
}
