/* A thermostat with a bug: after three seconds, its timer interrupt reads a sensor that is not
 * there. */
#include "FreeRTOS.h"
#include "queue.h"
#include "task.h"
#include "truestack_walker.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define KEPT_APART __attribute__((noipa))

enum { FAULT_AFTER_TICKS = 300 };
enum { UART = 0x40004000, TIMER0 = 0x40000000, TIMER0_IRQ = 8, STACK_WORDS = 256 };

static QueueHandle_t readings;
static TaskHandle_t tasks[2];
static volatile float temperature;
static volatile unsigned ticks;

static void print(const char *text)
{
    while (*text)
        REGISTER(UART) = (uint8_t)*text++;
}

static void print_word(uint32_t word)
{
    print(" 0x");
    for (int shift = 28; shift >= 0; shift -= 4)
        REGISTER(UART) = (uint8_t) "0123456789abcdef"[word >> shift & 15];
}

/* truestack's HardFault handler calls this. */
void truestack_report_fault(const uint32_t *frames, unsigned count, enum truestack_end end)
{
    print("stack used:");
    for (unsigned i = 0; i < 2; i++)
        print_word(4 * (STACK_WORDS - uxTaskGetStackHighWaterMark(tasks[i])));
    print("\nHardFault:");
    for (unsigned i = 0; i < count; i++)
        print_word(frames[i]);
    print(end == TRUESTACK_ROOT ? "\n" : " (cut)\n");
}

KEPT_APART static uint32_t read_sensor(unsigned number)
{
    static volatile uint32_t built_in = 21;
    volatile uint32_t *sensors[] = {&built_in, &REGISTER(0x70000000)};
    return *sensors[number];
}

KEPT_APART static void poll_sensors(void)
{
    uint32_t reading = read_sensor(++ticks > FAULT_AFTER_TICKS);
    if (ticks % 16 == 0)
        xQueueSendFromISR(readings, &reading, NULL);
}

void TIMER0_Handler(void)
{
    poll_sensors();
    REGISTER(TIMER0 + 0xc) = 1;
}

KEPT_APART static float smooth(float value)
{
    for (int i = 0; i < 100; i++)
        value = value * 0.99f + 0.2f;
    return value;
}

static void control(void *unused)
{
    (void)unused;
    REGISTER(TIMER0 + 8) = configCPU_CLOCK_HZ / 100;
    REGISTER(TIMER0) = 9; /* Count, and interrupt. */
    REGISTER(0xe000e400 + TIMER0_IRQ) = 0x80;
    REGISTER(0xe000e100) = 1 << TIMER0_IRQ;
    for (;;)
        temperature = smooth(temperature);
}

static void logger(void *unused)
{
    (void)unused;
    for (uint32_t reading;;)
        if (xQueueReceive(readings, &reading, portMAX_DELAY))
            temperature = (float)reading;
}

int main(void)
{
    static StackType_t stacks[2][STACK_WORDS];
    static StaticTask_t blocks[2];
    static StaticQueue_t queue;
    static uint8_t room[4 * sizeof(uint32_t)];
    REGISTER(UART + 8) = 1; /* Transmit. */
    readings = xQueueCreateStatic(4, sizeof(uint32_t), room, &queue);
    tasks[0] = xTaskCreateStatic(control, "control", STACK_WORDS, NULL, 1, stacks[0], &blocks[0]);
    tasks[1] = xTaskCreateStatic(logger, "logger", STACK_WORDS, NULL, 2, stacks[1], &blocks[1]);
    vTaskStartScheduler();
}
