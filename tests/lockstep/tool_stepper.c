/* Lockstep with no emulator, for a program that is linked with programs/stepped.c:
 *
 *   tool_lockstep_stepper library|walker|hidden OUTPUT PROGRAM [ARGUMENT...]
 *
 * It judges the program's own backtraces, or else unwinds it as `stack -p` would, with or without
 * its symbols and tables. OUTPUT is as judge.h says. */
#include "lockstep/guest.h"
#include "lockstep/judge.h"
#include "lockstep/programs/stepped.h"
#include "process/memory.h"

#include <Zydis/Zydis.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static uint64_t length_at(pid_t pid, uint64_t pc)
{
    uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
    ZydisDecoder decoder;
    ZydisDecodedInstruction instruction = {0};
    ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
    ZydisDecoderDecodeInstruction(&decoder, NULL, bytes,
                                  ts_remote_read(pid, pc, bytes, sizeof bytes), &instruction);
    return instruction.length;
}

/* The library does not tell a coroutine's root from a thread's, nor say which frames are whose. */
static const struct ts_walked_stack *stack_of(const struct stepped_report *report)
{
    static struct ts_walked_frame frames[STEPPED_FRAMES];
    static struct ts_walked_stack stack = {.frames = frames};
    for (uint32_t i = 0; i < report->count; i++)
        frames[i].address = (uintptr_t)report->frames[i];
    stack.count = report->count;
    stack.end = report->is_whole || !report->count ? TS_END_ROOT : TS_CUT_NO_RULE;
    return &stack;
}

static void follow(pid_t pid, int socket, const char *subject)
{
    const struct ts_abi *abi = ts_abi_named("x86-64");
    struct judged_thread *thread = NULL;
    struct stepped_report report;
    while (read(socket, &report, sizeof report) > 0) {
        struct ts_registers registers;
        if (!thread) {
            guest_init(abi, pid, 0, g_str_equal(subject, "hidden"));
            thread = judge_add_thread(abi);
        }
        ts_registers_load(&registers, abi, &abi->signal, report.registers, sizeof report.registers);
        guest_note_code(registers.pc);
        struct shadow_moment now = {.pc = registers.pc,
                                    .length = length_at(pid, registers.pc),
                                    .sp = registers.values[abi->sp],
                                    .link = guest_word(registers.values[abi->sp]),
                                    .starts_function = guest_may_start_function(registers.pc)};
        judge_instruction(thread, &now,
                          g_str_equal(subject, "library") ? stack_of(&report)
                                                          : guest_unwind(&registers));
        if (write(socket, "", 1) != 1)
            return;
    }
}

int main(int count, char **arguments)
{
    int sockets[2], status = 1;
    if (count < 4 || socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, sockets))
        return 2;
    pid_t pid = fork();
    if (!pid) {
        dup2(sockets[1], STEPPED_SOCKET);
        execv(arguments[3], arguments + 3);
        _exit(127);
    }
    close(sockets[1]);
    follow(pid, sockets[0], arguments[1]);
    waitpid(pid, &status, 0);
    FILE *out = fopen(arguments[2], "w");
    judge_finish(out);
    fclose(out);
    return status != 0;
}
