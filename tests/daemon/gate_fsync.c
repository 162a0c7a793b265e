/* Preloaded into a daemon: while the file that GATE names exists, a sync waits, and says so. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void wait_at_gate(void) {
    const char *gate = getenv("GATE");
    int file = open(gate, O_WRONLY);
    if (file >= 0 && write(file, "waiting", 7) == 7 && close(file) == 0)
        while (access(gate, F_OK) == 0) usleep(1000);
}

int fsync(int file) {
    wait_at_gate();
    return syscall(SYS_fsync, file);
}

int fdatasync(int file) {
    wait_at_gate();
    return syscall(SYS_fdatasync, file);
}
