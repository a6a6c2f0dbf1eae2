// usage: spans SCENE. Most scenes make 100 calls, of which number 50 takes 120 ms.
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define KEPT __attribute__((noipa))
#define EACH_CALL for (volatile int call = 0; call < 100; call++)
#define SLOW_US 120000

static volatile int sink;
static jmp_buf recovery;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static int queue[2];

KEPT void burn(long microseconds) {
    struct timespec start, now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do {
        for (int step = 0; step < 20000; step++) sink++;
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    } while ((now.tv_sec - start.tv_sec) * 1000000 + (now.tv_nsec - start.tv_nsec) / 1000 < microseconds);
}

KEPT int recursive(int call, int depth) {
    if (depth > 0) sink += recursive(call, depth - 1);
    if (call == 50 && depth == 4) burn(SLOW_US);
    return sink;
}

// These end in jumps: to another function, through the PLT, and through a pointer.
KEPT void to_library(int call) {
    if (call == 50) usleep(SLOW_US);
}
KEPT void to_neighbour(int call) { to_library(call); }
static void (*volatile pointer)(int) = to_library;
KEPT void to_pointer(int call) { pointer(call); }
static void (*volatile dispatched)(int) = to_pointer;

__attribute__((cold, noinline)) static void complain(void) { usleep(SLOW_US); }
KEPT int with_cold_part(int call) {
    if (call == 50) {
        complain();
        return sink + getpid();
    }
    return 1;
}

KEPT void jumps_out(int call) {
    if (call == 50) usleep(SLOW_US);
    if (call % 2 == 0) longjmp(recovery, 1);
    sink++;
}

KEPT void *exits(void *is_last) {
    if (is_last) pthread_exit(0);
    return 0;
}

KEPT void locks(void) {
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    sink++;
}

KEPT void *compacts(void *microseconds) {
    pthread_mutex_lock(&mutex);
    write(queue[1], "", 1);
    burn((long)microseconds);
    pthread_mutex_unlock(&mutex);
    return 0;
}

KEPT void *consumes(void *unused) {
    for (int job; read(queue[0], &job, sizeof job) > 0;) {
        if (job == 50) burn(SLOW_US);
        STAP_PROBE1(jobs, done, job);
        write(*(int *)unused, "", 1);
    }
    return 0;
}

int main(int argc, char **argv) {
    pthread_t thread;
    char byte;
    pipe(queue);
#define SCENE(name) if (!strcmp(argv[1], name))
    SCENE("recursive") EACH_CALL recursive(call, 8);
    SCENE("to_library") EACH_CALL to_library(call);
    SCENE("to_neighbour") EACH_CALL to_neighbour(call), to_library(0);
    SCENE("to_pointer") EACH_CALL to_pointer(call);
    SCENE("dispatched") EACH_CALL dispatched(call), usleep(call < 5 ? 200000 : 100);
    SCENE("often") {
        // A call from one place, and a slow one from another once the first has been hit often.
        for (int call = 0; call < 200000; call++) with_cold_part(call == 150000 ? 50 : 0);
        with_cold_part(50);
    }
    SCENE("with_cold_part") EACH_CALL with_cold_part(call);
    SCENE("jumps_out") {
        EACH_CALL if (!setjmp(recovery)) jumps_out(99 - call);
        usleep(1700000);
    }
    SCENE("exits") {
        EACH_CALL pthread_create(&thread, 0, exits, call < 10 ? &byte : 0), pthread_join(thread, 0);
    }
    SCENE("locks") EACH_CALL {
        if (call == 50) {
            pthread_create(&thread, 0, compacts, (void *)(argc > 2 ? atol(argv[2]) : SLOW_US));
            read(queue[0], &byte, 1);
        }
        locks();
        usleep(100);
    }
    SCENE("forks") {
        // Children that take turns on one CPU, and exit one by one.
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        for (int child = 0; child < 4; child++)
            if (!fork()) {
                for (int call = 0; call < 10 + 10 * child; call++) with_cold_part(0), sched_yield();
                _exit(0);
            }
        while (wait(0) > 0) {}
    }
    SCENE("flock") {
        int file = open("ledger", O_CREAT | O_RDWR, 0600);
        EACH_CALL {
            if (call == 50 && !fork()) {
                flock(open("ledger", O_RDWR), LOCK_EX);
                write(queue[1], "", 1);
                usleep(argc > 2 ? atol(argv[2]) : SLOW_US);
                _exit(0);
            }
            if (call == 50) read(queue[0], &byte, 1);
            flock(file, LOCK_EX);
            flock(file, LOCK_UN);
        }
    }
    SCENE("jobs") {
        int replies[2];
        pipe(replies);
        pthread_create(&thread, 0, consumes, &replies[1]);
        EACH_CALL {
            int job = call;
            STAP_PROBE2(jobs, queued, job, job % 2);
            write(queue[1], &job, sizeof job);
            read(replies[0], &byte, 1);
        }
    }
    SCENE("dropped") {
        for (int job = 0; job < 20000; job++) STAP_PROBE2(jobs, queued, job, job % 2);
        usleep(2000000);
    }
}
