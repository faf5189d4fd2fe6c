#include "firmware/freertos.h"

enum { WORD = 4 };

/* Offsets in List_t and ListItem_t, which the size of a list tells apart. An item has a value, and
 * then the next and the previous item, its owner and its list. A control block has two items, and
 * then the priority, the stack and the name. */
struct ts_freertos_layout {
    uint8_t list_size, list_end, item_size, item_next;
};
enum { NEXT_TO_OWNER = 2 * WORD, NEXT_TO_LIST = 3 * WORD };

static const struct ts_freertos_layout layouts[] = {
    {20, 8, 20, 4},
    {28, 8, 20, 4},  /* configUSE_MINI_LIST_ITEM 0 */
    {24, 8, 24, 8},  /* 64-bit ticks */
    {32, 12, 28, 8}, /* configUSE_LIST_DATA_INTEGRITY_CHECK_BYTES 1 */
};

void ts_freertos_init(struct ts_freertos *rtos, const struct ts_firmware *firmware)
{
    struct ts_range list = ts_firmware_variable(firmware, "xDelayedTaskList1");
    *rtos = (struct ts_freertos){
        .firmware = firmware,
        .current = (uint32_t)ts_firmware_variable(firmware, "pxCurrentTCB").start,
        .is_running = (uint32_t)ts_firmware_variable(firmware, "xSchedulerRunning").start};
    for (unsigned i = 0; i < TS_COUNT(layouts); i++)
        if (layouts[i].list_size == list.end - list.start)
            rtos->layout = &layouts[i];
}

uint32_t ts_freertos_running(const struct ts_freertos *rtos, struct ts_target *target)
{
    uint32_t is_running = true, task;
    if (rtos->is_running)
        ts_target_word(target, rtos->is_running, &is_running);
    return rtos->current && is_running && ts_target_word(target, rtos->current, &task) ? task : 0;
}

/* With an MPU, its settings come before the items. Both items name the block as their owner. */
static bool find_items(struct ts_freertos *rtos, struct ts_target *target, uint32_t task)
{
    enum { FURTHEST = 1024 };
    const struct ts_freertos_layout *layout = rtos->layout;
    for (uint32_t item = WORD; layout && !rtos->item && item < FURTHEST; item += WORD) {
        uint32_t at = task + item + layout->item_next + NEXT_TO_OWNER, first, second;
        if (!ts_target_word(target, at, &first) ||
            !ts_target_word(target, at + layout->item_size, &second))
            return false;
        if (first == task && second == task)
            rtos->item = item;
    }
    return rtos->item;
}

bool ts_freertos_read_task(struct ts_freertos *rtos, struct ts_target *target, uint32_t address,
                           struct ts_freertos_task *out)
{
    *out = (struct ts_freertos_task){.address = address, .state = "running"};
    if (!find_items(rtos, target, address))
        return false;
    uint32_t priority = address + rtos->item + 2 * rtos->layout->item_size;
    for (unsigned i = 0; i < TS_MAX_TASK_NAME; i++)
        if (!target->read(target, priority + 2 * WORD + i, &out->name[i], 1) || !out->name[i])
            break;
    return ts_target_word(target, priority, &out->priority) &&
           ts_target_word(target, priority + WORD, &out->stack_limit);
}

static bool is_listed(const GArray *tasks, uint32_t address)
{
    for (guint i = 0; i < tasks->len; i++)
        if (g_array_index(tasks, struct ts_freertos_task, i).address == address)
            return true;
    return false;
}

static bool add_task(struct ts_freertos *rtos, struct ts_target *target, uint32_t address,
                     const char *state, GArray *tasks)
{
    struct ts_freertos_task task;
    if (is_listed(tasks, address))
        return true;
    if (tasks->len == TS_MAX_TASKS || !ts_freertos_read_task(rtos, target, address, &task))
        return false;
    /* One that waits on a queue with no timeout is among the suspended. */
    uint32_t event_item = address + rtos->item + rtos->layout->item_size, event_list = 0;
    if (!state)
        ts_target_word(target, event_item + rtos->layout->item_next + NEXT_TO_LIST, &event_list);
    task.state = state ? state : event_list ? "blocked" : "suspended or waiting to be notified";
    g_array_append_val(tasks, task);
    return true;
}

static bool add_list(struct ts_freertos *rtos, struct ts_target *target, uint32_t list,
                     const char *state, GArray *tasks)
{
    uint32_t end = list + rtos->layout->list_end, item = end, next = rtos->layout->item_next;
    for (unsigned i = 0; i <= TS_MAX_TASKS; i++) {
        uint32_t owner, container;
        if (!ts_target_word(target, item + next, &item))
            return false;
        if (item == end || (!item && !i)) /* The lists are made with the first task. */
            return true;
        if (!ts_target_word(target, item + next + NEXT_TO_OWNER, &owner) ||
            !ts_target_word(target, item + next + NEXT_TO_LIST, &container) || container != list ||
            !add_task(rtos, target, owner, state, tasks))
            return false;
    }
    return false;
}

bool ts_freertos_list_tasks(struct ts_freertos *rtos, struct ts_target *target, GArray *tasks)
{
    static const char *const lists[][2] = {
        {"pxReadyTasksLists", "ready"},   {"xPendingReadyList", "ready"},
        {"xDelayedTaskList1", "blocked"}, {"xDelayedTaskList2", "blocked"},
        {"xSuspendedTaskList", NULL},     {"xTasksWaitingTermination", "deleted"},
    };
    if (!rtos->current || !rtos->layout)
        return !rtos->current;
    uint32_t running = ts_freertos_running(rtos, target), size = rtos->layout->list_size, count;
    bool is_whole = !running || add_task(rtos, target, running, "running", tasks);
    for (unsigned i = 0; i < TS_COUNT(lists); i++) {
        struct ts_range range = ts_firmware_variable(rtos->firmware, lists[i][0]);
        range.end = MIN(range.end, range.start + (uint64_t)TS_MAX_TASKS * size);
        for (uint64_t end = range.end; end >= range.start + size; end -= size)
            is_whole &= add_list(rtos, target, (uint32_t)end - size, lists[i][1], tasks);
    }
    struct ts_range counter = ts_firmware_variable(rtos->firmware, "uxCurrentNumberOfTasks");
    return is_whole && !(counter.start && ts_target_word(target, (uint32_t)counter.start, &count) &&
                         count > tasks->len);
}
