/* The first process of a guest, which crashes its kernel in the way that its argument names. */
#include <fcntl.h>
#include <linux/kexec.h>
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

/* The kernel that takes over after a crash runs this too. */
static int save_dump(void)
{
    static char buffer[1 << 20];
    int from = open("/proc/vmcore", O_RDONLY), to;
    while ((to = open("/dev/nvme0n1", O_WRONLY)) < 0)
        sleep(1);
    for (ssize_t size; (size = read(from, buffer, sizeof buffer)) > 0;)
        if (write(to, buffer, (size_t)size) != size)
            return 1;
    return fsync(to);
}

static void load_crash_kernel(void)
{
    static const char options[] = "console=ttyS0 quiet nr_cpus=1 cryptomgr.notests -- save";
    syscall(SYS_kexec_file_load, open("/vmlinuz", O_RDONLY), open("/initramfs", O_RDONLY),
            sizeof options, options, KEXEC_FILE_ON_CRASH);
}

int main(int count, char **arguments)
{
    mount("proc", "/proc", "proc", 0, NULL);
    mount("dev", "/dev", "devtmpfs", 0, NULL);
    if (!strcmp(arguments[count - 1], "save"))
        return save_dump();
    if (!strcmp(arguments[count - 1], "kdump"))
        load_crash_kernel();
    load("/qemu_fw_cfg.ko", ""); /* Tells QEMU where VMCOREINFO is. */
    if (!strcmp(arguments[count - 1], "syscall"))
        return poke("/proc/sysrq-trigger", "c");
    if (strcmp(arguments[count - 1], "interrupt") != 0)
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
