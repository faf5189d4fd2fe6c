/* Seizing, and making system calls in, a child that is waiting for a byte, which becomes its exit
 * status. */
#include "support/unit.h"

#include "process/inject.h"
#include "process/tasks.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct byte_reader {
    pid_t pid;
    int ends[2];
    struct ts_event event;
    struct ts_injection injection;
};

static const unsigned long arguments[TS_CALL_ARGUMENTS] = {INT32_MAX};

static void *sleep_for_ever(void *unused)
{
    for (;;)
        pause();
    return unused;
}

/* The child has a second thread. It execs if the byte is an x. */
static void start(struct byte_reader *child)
{
    alarm(60);
    assert_int_equal(pipe(child->ends), 0);
    if (!(child->pid = fork())) {
        char byte = 0;
        pthread_t other;
        pthread_create(&other, NULL, sleep_for_ever, NULL);
        if (read(child->ends[0], &byte, 1) == 1 && byte == 'x')
            execl("/bin/true", "true", NULL);
        _exit(byte);
    }
    struct ts_task_wait wait;
    while (!ts_task_wait(child->pid, &wait) || wait.system_call != SYS_read ||
           wait.arguments[0] != (unsigned)child->ends[0])
        usleep(1000);
}

static pid_t other_thread(pid_t pid)
{
    g_autoptr(GArray) threads = ts_task_list(pid, NULL);
    return g_array_index(threads, pid_t, g_array_index(threads, pid_t, 0) == pid);
}

static void begin(struct byte_reader *child)
{
    start(child);
    assert_true(ts_tracee_seize(child->pid, 0, NULL) && ts_tracee_interrupt(child->pid));
    assert_true(ts_supervisor_next(child->pid, true, &child->event));
    assert_int_equal(child->event.kind, TS_EVENT_PAUSED);
    assert_true(ts_injection_begin(&child->injection, &child->event));
}

static void assert_runs_to_its_end(struct byte_reader *child)
{
    int status;
    ts_injection_end(&child->injection);
    assert_int_equal(child->event.kind, TS_EVENT_PAUSED);
    ts_tracee_detach(child->pid, 0);
    assert_int_equal(write(child->ends[1], "*", 1), 1);
    assert_int_equal(waitpid(child->pid, &status, WUNTRACED), child->pid);
    assert_int_equal(status, W_EXITCODE('*', 0));
}

TEST(an_injected_call_runs_in_the_tracee_and_its_own_call_goes_on)
{
    struct byte_reader child;
    begin(&child);
    assert_int_equal(ts_injection_call(&child.injection, SYS_getpid, arguments), child.pid);
    assert_int_equal(ts_injection_call(&child.injection, SYS_close, arguments), -EBADF);
    assert_runs_to_its_end(&child);
}

TEST(a_stop_that_a_descriptor_sends_meanwhile_does_not_stop_the_program)
{
    struct byte_reader child;
    int sender[2];
    begin(&child);
    assert_int_equal(pipe(sender), 0);
    assert_int_equal(fcntl(sender[0], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, child.pid}),
                     0);
    assert_int_equal(fcntl(sender[0], F_SETSIG, SIGSTOP), 0);
    assert_int_equal(fcntl(sender[0], F_SETFL, O_ASYNC), 0);
    assert_int_equal(write(sender[1], "", 1), 1);
    assert_int_equal(ts_injection_call(&child.injection, SYS_getpid, arguments), child.pid);
    assert_runs_to_its_end(&child);
}

TEST(a_call_returns_if_the_main_thread_dies_before_the_others_are_reaped)
{
    struct byte_reader child;
    begin(&child);
    assert_true(ts_tracee_seize(other_thread(child.pid), 0, NULL));
    unsigned long status_7[TS_CALL_ARGUMENTS] = {7};
    assert_int_equal(ts_injection_call(&child.injection, SYS_exit_group, status_7), -ESRCH);
    ts_injection_end(&child.injection);
    assert_int_equal(child.event.kind, TS_EVENT_EXITING);

    int status = 0;
    while (waitpid(-1, &status, __WALL) != child.pid) {}
    assert_int_equal(status, W_EXITCODE(7, 0));
}

TEST(seizing_gives_up_on_an_exec_that_waits_for_us_to_reap_a_thread)
{
    struct byte_reader reader;
    start(&reader);
    pid_t child = reader.pid, other = other_thread(child);
    int status = -1;
    assert_true(ts_tracee_seize(other, 0, NULL));
    assert_int_equal(write(reader.ends[1], "x", 1), 1);
    assert_int_equal(waitid(P_PID, other, &(siginfo_t){0}, WEXITED | WNOWAIT | __WALL), 0);

    assert_false(ts_tracee_seize(child, 0, NULL));
    assert_int_equal(errno, EBUSY);
    while (waitpid(-1, &status, __WALL) != child) {}
    assert_int_equal(status, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_injected_call_runs_in_the_tracee_and_its_own_call_goes_on),
        cmocka_unit_test(a_stop_that_a_descriptor_sends_meanwhile_does_not_stop_the_program),
        cmocka_unit_test(a_call_returns_if_the_main_thread_dies_before_the_others_are_reaped),
        cmocka_unit_test(seizing_gives_up_on_an_exec_that_waits_for_us_to_reap_a_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
