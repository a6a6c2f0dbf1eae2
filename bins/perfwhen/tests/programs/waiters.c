/* Waits in three known ways, on one CPU. */
#define _GNU_SOURCE
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}
void short_naps(void) {
    for (int n = 0; n < 100; n++) usleep(3000);
}
void long_nap(void) { usleep(200000); }

/* A real-time child holds the CPU for 150 ms, of which this sleeps the first 30. */
void late_start(void) {
    if (!fork()) {
        usleep(10000);
        sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
        for (long end = now_ms() + 150; now_ms() < end;) {}
        _exit(0);
    }
    usleep(40000);
}

int main(int argc, char **argv) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
    short_naps();
    long_nap();
    late_start();
    wait(0);
}
