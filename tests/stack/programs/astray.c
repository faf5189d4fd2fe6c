/* Calls through a bad pointer, in the way that its argument names. */
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static volatile int sink;
static struct object {
    long words[4];
    void (*volatile method)(void);
} object;

KEEP static void calls(struct object *self)
{
    self->method();
    sink++;
}

KEEP static void jumps(struct object *self)
{
    self->method();
}

KEEP static void middle(const char *how)
{
    if (strstr(how, "unmapped"))
        object.method = (void (*)(void))0x5340; /* Below every program. */
    if (strstr(how, "data"))
        object.method = (void (*)(void))(void *)object.words;
    if (strstr(how, "jump"))
        jumps(&object);
    else
        calls(&object);
    sink++;
}

KEEP static void give_up(int number)
{
    sink = number;
    abort();
}

int main(int count, char **arguments)
{
    if (strstr(arguments[count - 1], "handled"))
        signal(SIGSEGV, give_up);
    middle(arguments[count - 1]);
    return sink;
}
