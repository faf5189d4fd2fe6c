/* The first process of a guest, which crashes its kernel in the way that its argument names. */
#include <fcntl.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/syscall.h>
#include <unistd.h>

static void load(const char *module, const char *parameters)
{
    syscall(SYS_finit_module, open(module, O_RDONLY), parameters, 0);
}

static int poke(const char *path, const char *text)
{
    return write(open(path, O_WRONLY), text, strlen(text)) < 0;
}

int main(int count, char **arguments)
{
    mount("proc", "/proc", "proc", 0, NULL);
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    load("/qemu_fw_cfg.ko", ""); /* Tells QEMU where VMCOREINFO is. */
    if (!strcmp(arguments[count - 1], "syscall"))
        return poke("/proc/sysrq-trigger", "c");
    if (!strcmp(arguments[count - 1], "module"))
        load("/faulty.ko", "");

    /* The watchdog's timer interrupts a thread that is busy in the kernel. */
    static char buffer[1 << 20];
    load("/watchdog.ko", "");
    load("/softdog.ko", "soft_margin=1 soft_panic=1");
    poke("/dev/watchdog", "1");
    for (int random = open("/dev/urandom", O_RDONLY); read(random, buffer, sizeof buffer) > 0;)
        ;
    return 1;
}
