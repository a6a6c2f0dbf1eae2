// Makes known numbers of getppid calls: 7 in the main thread, and COUNT in each other thread.
//
// usage: calls [OPTION]... COUNT...
//   -w       start the threads, print "ready", and make no call before SIGUSR1
//   -l       with -w, start the threads only after the signal
//   -c       with -w, keep starting threads until the signal, then print the number of calls
//   -s       keep the threads alive after their calls
//   -m       make the first quarter of a thread's calls on CPU 0, and the rest on CPU 1
//   -t N     start N threads for each COUNT
//   -p USEC  pause after each call
//   -n NAME  the threads' name, instead of worker-COUNT
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_THREADS = 30000, MOST_CHURN = 1500 };

static int waits, late, churns, stays, migrates, copies = 1, pause_us, started;
static const char *name;
static long total;
static pthread_t threads[MOST_THREADS];
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;

__attribute__((noinline)) void one_call(void) { syscall(SYS_getppid); }

static void move_to(int cpu) {
    cpu_set_t only;
    CPU_ZERO(&only);
    CPU_SET(cpu, &only);
    sched_setaffinity(0, sizeof only, &only);
}

static void *work(void *argument) {
    long count = (long)argument;
    char own_name[32];
    snprintf(own_name, sizeof own_name, "worker-%ld", count);
    prctl(PR_SET_NAME, name ? name : own_name);
    pthread_rwlock_rdlock(&gate);
    for (long call = 0; call < count; call++) {
        if (migrates && (call == 0 || call == count / 4)) move_to(call > 0);
        one_call();
        if (pause_us) usleep(pause_us);
    }
    while (stays) pause();
    return NULL;
}

static void start(char **counts) {
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    for (; *counts; counts++)
        for (int copy = 0; copy < copies; copy++) {
            if (pthread_create(&threads[started++], &small, work, (void *)atol(*counts))) abort();
            total += atol(*counts);
        }
}

int main(int argc, char **argv) {
    for (int option; (option = getopt(argc, argv, "wlcsmt:p:n:")) != -1;) {
        waits |= option == 'w';
        late |= option == 'l';
        churns |= option == 'c';
        stays |= option == 's';
        migrates |= option == 'm';
        if (option == 't') copies = atoi(optarg);
        if (option == 'p') pause_us = atoi(optarg);
        if (option == 'n') name = optarg;
    }
    sigset_t go;
    sigemptyset(&go);
    sigaddset(&go, SIGUSR1);
    sigprocmask(SIG_BLOCK, &go, NULL);
    if (migrates) move_to(0);

    pthread_rwlock_wrlock(&gate);
    if (!late) start(argv + optind);
    if (waits) {
        puts("ready");
        fflush(stdout);
        struct timespec moment = {0, 500000};
        while (sigtimedwait(&go, NULL, churns ? &moment : NULL) < 0)
            if (churns && started < MOST_CHURN) start(argv + optind);
    }
    pthread_rwlock_unlock(&gate);
    if (late) start(argv + optind);
    for (int call = 0; call < 7; call++) one_call();
    for (int thread = 0; thread < started; thread++) pthread_join(threads[thread], NULL);
    if (churns) printf("%ld\n", total + 7);
    return 0;
}
