// Does what its arguments say, in order: pairs of a verb and a number.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noclone))

static long ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

NOINLINE void burn(long ms) {
    long end = ns(CLOCK_THREAD_CPUTIME_ID) + ms * 1000000;
    while (ns(CLOCK_THREAD_CPUTIME_ID) < end)
        for (volatile int i = 0; i < 200000; i++) {}
}

NOINLINE void nap(long ms) {
    usleep(ms * 1000);
    __asm__ volatile("");
}

NOINLINE void fault(long pages) {
    char *memory = mmap(0, pages * getpagesize(), PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(memory, pages * getpagesize(), MADV_NOHUGEPAGE);
    for (long page = 0; page < pages; page++) memory[page * getpagesize()] = 1;
}

static void *sleeper(void *ms) {
    nap((long)ms);
    return 0;
}

int main(int count, char **words) {
    volatile char secret[32];
    for (int i = 0; i < 32; i++) secret[i] = 'z' - i % 3;
    long start = ns(CLOCK_MONOTONIC);
    for (int i = 1; i + 1 < count; i += 2) {
        char *verb = words[i];
        long n = atol(words[i + 1]);
        pthread_t thread;
        if (!strcmp(verb, "burn")) burn(n);
        if (!strcmp(verb, "nap")) nap(n);
        if (!strcmp(verb, "fault")) fault(n);
        if (!strcmp(verb, "call")) while (n-- > 0) syscall(SYS_getppid);
        if (!strcmp(verb, "sleeper")) pthread_create(&thread, 0, sleeper, (void *)n);
        if (!strcmp(verb, "child") && (fork() ? wait(0) < 0 : (burn(n), 1))) _exit(0);
        if (!strcmp(verb, "touch")) fclose(fopen(words[i + 1], "w"));
        if (!strcmp(verb, "await")) while (access(words[i + 1], F_OK)) usleep(2000);
        if (!strcmp(verb, "say")) printf("%ld\n", ns(CLOCK_MONOTONIC) - start);
        if (!strcmp(verb, "exit")) return n;
    }
    return !secret[0];
}
