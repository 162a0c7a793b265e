/* Preloaded into a program: CLOCK_MONOTONIC is held back by the nanoseconds in the file that ASLEEP
   names, while CLOCK_BOOTTIME runs on. With SIGSTOP for as long, that imitates a suspend. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define BILLION 1000000000LL

static const volatile int64_t *asleep_ns;

__attribute__((constructor)) static void map_file(void) {
    int file = open(getenv("ASLEEP"), O_RDONLY);
    asleep_ns = mmap(NULL, sizeof *asleep_ns, PROT_READ, MAP_SHARED, file, 0);
    close(file);
}

static struct timespec plus(struct timespec time, int64_t ns) {
    ns += time.tv_sec * BILLION + time.tv_nsec;
    return (struct timespec){ns / BILLION, ns % BILLION};
}

int clock_gettime(clockid_t clock, struct timespec *now) {
    if (clock != CLOCK_MONOTONIC || !asleep_ns) return syscall(SYS_clock_gettime, clock, now);
    int64_t ns;
    do { /* The process may be stopped between the two readings. */
        ns = *asleep_ns;
        syscall(SYS_clock_gettime, clock, now);
    } while (ns != *asleep_ns);
    *now = plus(*now, -ns);
    return 0;
}

/* Python sleeps, and waits for locks, until an absolute time, which the kernel must be given on
   its own clock. */

int clock_nanosleep(clockid_t clock, int flags, const struct timespec *at, struct timespec *left) {
    typeof(clock_nanosleep) *real = dlsym(RTLD_NEXT, "clock_nanosleep");
    struct timespec shifted = plus(*at, *asleep_ns);
    return real(clock, flags, clock == CLOCK_MONOTONIC && flags ? &shifted : at, left);
}

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *at) {
    typeof(sem_clockwait) *real = dlsym(RTLD_NEXT, "sem_clockwait");
    struct timespec shifted = plus(*at, *asleep_ns);
    return real(semaphore, clock, clock == CLOCK_MONOTONIC ? &shifted : at);
}
