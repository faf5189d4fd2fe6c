/* Firmware with no frame pointers, tables or symbols, which faults and prints its own backtrace. */
#include <truestack_freestanding.h>

#define UART_DATA (*(volatile char *)0x09000000)
#define NO_DEVICE (*(volatile int *)0x0b000000)
#define KEPT_APART __attribute__((noipa))

extern const char code_start[], code_end[], stack_start[], stack_end[];
void reset(void);
void power_off(void);

static void print(const char *text)
{
    while (*text)
        UART_DATA = *text++;
}

static void print_address(const void *address)
{
    print("0x");
    for (int shift = 28; shift >= 0; shift -= 4)
        UART_DATA = "0123456789abcdef"[(uintptr_t)address >> shift & 15];
    print("\n");
}

void fault(const uintptr_t registers[15], uintptr_t pc)
{
    static char arena[512 << 10];
    const struct truestack_machine machine = {
        .pc = pc,
        .registers = registers,
        .register_count = 15,
        .code = &(struct truestack_range){code_start, code_end},
        .code_count = 1,
        .stacks = &(struct truestack_range){stack_start, stack_end},
        .stack_count = 1,
        .entry = (uintptr_t)reset,
        .arena = arena,
        .arena_size = sizeof arena,
    };
    void *frames[32];
    const char *cut;
    int count = truestack_unwind(&machine, frames, 32, &cut);
    print("data abort\n");
    for (int i = 0; i < count; i++)
        print_address(frames[i]);
    if (cut) {
        print("cut: ");
        print(cut);
        print("\n");
    }
    power_off();
}

KEPT_APART static int read_sensor(int channel)
{
    return NO_DEVICE + channel;
}

KEPT_APART __attribute__((target("arm"))) static int average(int count)
{
    volatile int readings[count];
    for (int i = 0; i < count; i++)
        readings[i] = read_sensor(i);
    return (readings[0] + readings[count - 1]) / 2;
}

KEPT_APART static int settle(int tries)
{
    if (tries == 0)
        return average(8) + 1;
    int reading = settle(tries - 1);
    print("settled\n");
    return reading;
}

int main(void)
{
    int reading = settle(2);
    print("no fault\n");
    power_off();
    return reading;
}
