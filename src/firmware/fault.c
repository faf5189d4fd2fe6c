#include "firmware/fault.h"

#include "core/isa/bare_metal.h"

#include <inttypes.h>

enum { HARD_FAULT = 3, SECURE_FAULT = 7, FIRST_IRQ = 16 };

static const char *const cortex_m_names[FIRST_IRQ] = {
    [2] = "NMI",        [3] = "HardFault",   [4] = "MemManage", [5] = "BusFault",
    [6] = "UsageFault", [7] = "SecureFault", [11] = "SVCall",   [12] = "DebugMonitor",
    [14] = "PendSV",    [15] = "SysTick",
};

static const struct {
    const char *name;
    bool has_address; /* In mtval. */
} riscv_exceptions[] = {
    [0] = {"misaligned instruction", true},
    [1] = {"instruction access fault", true},
    [2] = {"illegal instruction", false},
    [3] = {"breakpoint", false},
    [4] = {"misaligned load", true},
    [5] = {"load access fault", true},
    [6] = {"misaligned store", true},
    [7] = {"store access fault", true},
    [8] = {"ecall", false},
    [9] = {"ecall", false},
    [11] = {"ecall", false},
    [12] = {"instruction page fault", true},
    [13] = {"load page fault", true},
    [15] = {"store page fault", true},
};

static const char *const riscv_interrupts[] = {
    [3] = "software interrupt", [7] = "timer interrupt", [11] = "external interrupt"};

static char *riscv_name(uint32_t cause)
{
    enum { CODE = 0xfff }; /* The CLIC keeps more above it. */
    unsigned code = cause & CODE;
    if (cause & TS_MCAUSE_INTERRUPT)
        return code < TS_COUNT(riscv_interrupts) && riscv_interrupts[code]
                   ? g_strdup(riscv_interrupts[code])
                   : g_strdup_printf("interrupt %u", code);
    return code < TS_COUNT(riscv_exceptions) && riscv_exceptions[code].name
               ? g_strdup(riscv_exceptions[code].name)
               : g_strdup_printf("exception %u", code);
}

static char *name_of(const struct ts_abi *abi, uint64_t number)
{
    if (number == TS_UNKNOWN_EXCEPTION)
        return g_strdup("exception");
    if (!ts_is_cortex_m(abi))
        return riscv_name((uint32_t)number);
    if (number >= FIRST_IRQ)
        return g_strdup_printf("IRQ %" PRIu64, number - FIRST_IRQ);
    return g_strdup(cortex_m_names[number] ?: "exception");
}

char *ts_exception_frame_name(const struct ts_abi *abi, uint64_t number)
{
    g_autofree char *name = name_of(abi, number);
    return g_strconcat("[", name, "]", NULL);
}

/* The bits of the fault status registers. */
static const struct cause {
    enum ts_control status;
    uint8_t bit;
    const char *text;
    uint8_t address_bit; /* If that is set too, `address` says where. 0 for none. */
    enum ts_control address;
} causes[] = {
    {TS_CFSR, 0, .text = "instruction fetch from memory that may not run"},
    {TS_CFSR, 1, "data access that the MPU forbids", 7, TS_MMFAR},
    {TS_CFSR, 3, .text = "MPU fault while unstacking"},
    {TS_CFSR, 4, .text = "MPU fault while stacking, as after a stack overflow"},
    {TS_CFSR, 5, .text = "MPU fault while saving floating-point registers"},
    {TS_CFSR, 8, .text = "bus error on an instruction fetch"},
    {TS_CFSR, 9, "precise bus error", 15, TS_BFAR},
    {TS_CFSR, 10, .text = "imprecise bus error, from a store some instructions earlier"},
    {TS_CFSR, 11, .text = "bus error while unstacking"},
    {TS_CFSR, 12, .text = "bus error while stacking, as after a stack overflow"},
    {TS_CFSR, 13, .text = "bus error while saving floating-point registers"},
    {TS_CFSR, 16, .text = "undefined instruction"},
    {TS_CFSR, 17, .text = "invalid state, as after a call through a null or even pointer"},
    {TS_CFSR, 18, .text = "invalid exception return"},
    {TS_CFSR, 19, .text = "coprocessor or FPU not enabled"},
    {TS_CFSR, 20, .text = "stack overflow, by the stack limit register"},
    {TS_CFSR, 24, .text = "unaligned access"},
    {TS_CFSR, 25, .text = "division by zero"},
    {TS_HFSR, 1, .text = "bus error on reading the vector table"},
    {TS_HFSR, 31, .text = "breakpoint with no debugger"},
    {TS_SFSR, 0, .text = "invalid secure entry point"},
    {TS_SFSR, 1, .text = "invalid integrity signature"},
    {TS_SFSR, 2, .text = "invalid secure exception return"},
    {TS_SFSR, 3, "non-secure access to secure memory", 6, TS_SFAR},
    {TS_SFSR, 4, .text = "invalid transition to non-secure code"},
};

static char *describe_cortex_m_fault(struct ts_target *target, const char *name)
{
    GString *text = g_string_new(name);
    const char *joint = ": ";
    for (const struct cause *cause = causes; cause < causes + TS_COUNT(causes); cause++) {
        uint32_t status, address;
        if (!ts_target_control(target, cause->status, &status) || !(status & TS_BIT(cause->bit)))
            continue;
        g_string_append_printf(text, "%s%s", joint, cause->text);
        if (cause->address_bit && status & TS_BIT(cause->address_bit) &&
            ts_target_control(target, cause->address, &address))
            g_string_append_printf(text, " at 0x%08" PRIx32, address);
        joint = "; ";
    }
    return g_string_free(text, false);
}

static char *describe_riscv_fault(struct ts_target *target, uint32_t cause)
{
    g_autofree char *name = riscv_name(cause);
    uint32_t address;
    if (cause & TS_MCAUSE_INTERRUPT || g_str_equal(name, "ecall"))
        return NULL;
    if (cause < TS_COUNT(riscv_exceptions) && riscv_exceptions[cause].has_address &&
        ts_target_control(target, TS_MTVAL, &address))
        return g_strdup_printf("%s at 0x%08" PRIx32, name, address);
    return g_steal_pointer(&name);
}

static bool is_cortex_m_fault(uint64_t number)
{
    return number >= HARD_FAULT && number <= SECURE_FAULT;
}

char *ts_describe_fault(const struct ts_abi *abi, struct ts_target *target,
                        const struct ts_firmware_stack *stack)
{
    const uint32_t lockup_pcs[] = {0xfffffffe, 0xeffffffe}; /* Before Armv8-M, and since. */
    uint32_t xpsr;
    if (ts_is_cortex_m(abi) &&
        (target->registers.pc == lockup_pcs[0] || target->registers.pc == lockup_pcs[1]))
        return describe_cortex_m_fault(target, "Lockup, after a fault that no handler could take");
    /* This holds even where the stack is cut inside the handler. */
    if (ts_is_cortex_m(abi) && ts_target_control(target, TS_XPSR, &xpsr) &&
        is_cortex_m_fault(xpsr & TS_XPSR_EXCEPTION))
        return describe_cortex_m_fault(target, cortex_m_names[xpsr & TS_XPSR_EXCEPTION]);
    for (guint i = 0; i < stack->frames->len; i++) {
        const struct ts_frame *frame = &g_array_index(stack->frames, struct ts_frame, i);
        if (frame->kind != TS_FRAME_EXCEPTION || frame->pc.address == TS_UNKNOWN_EXCEPTION)
            continue;
        if (!ts_is_cortex_m(abi))
            return describe_riscv_fault(target, (uint32_t)frame->pc.address);
        if (is_cortex_m_fault(frame->pc.address))
            return describe_cortex_m_fault(target, cortex_m_names[frame->pc.address]);
    }
    return NULL;
}
