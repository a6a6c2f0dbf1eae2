// Has many short waits at known places, and prints what the kernel has counted for its thread.
#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

#define NOINLINE __attribute__((noinline, noclone))

static long rounds;

static void sleep_us(long us) { nanosleep(&(struct timespec){0, us * 1000}, 0); }

NOINLINE void brief(void) {
    sleep_us(50);
    __asm__ volatile("nop");
}

NOINLINE void longer(void) {
    sleep_us(600);
    __asm__ volatile("");
}

NOINLINE void longest(void) {
    sleep_us(150000);
    __asm__ volatile("");
}

static void *work(void *unused) {
    prctl(PR_SET_TIMERSLACK, 1);
    longest();
    for (long round = 0; round < rounds; round++) {
        for (int i = 0; i < 3; i++) brief();
        longer();
    }
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("{\"type\":\"thread\",\"tid\":%d,\"switches\":%ld}\n", gettid(), usage.ru_nvcsw + usage.ru_nivcsw);
    fflush(stdout);
    return unused;
}

// Its thread then exits, executes another program, or is still asleep when the recording ends.
int main(int count, char **words) {
    rounds = atol(words[1]);
    if (!strcmp(words[2], "exit")) {
        pthread_t thread;
        pthread_create(&thread, 0, work, 0);
        return pthread_join(thread, 0);
    }
    work(0);
    if (!strcmp(words[2], "exec")) execlp("true", "true", NULL);
    kill(getppid(), SIGINT);
    pause();
}
