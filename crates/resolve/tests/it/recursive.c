// Spins in the way that its argument names, until it is killed.
#include <alloca.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define KEEP __attribute__((noipa))
static volatile long sink;

KEEP static int compare(const void *a, const void *b) {
    sink += strlen(*(char **)a);
    return strcmp(*(char **)a, *(char **)b);
}

KEEP static void sort(void) {
    char *words[64];
    for (int i = 0; i < 64; i++) words[i] = "the quick brown fox jumps over it" + i * 7 % 31;
    qsort(words, 64, sizeof *words, compare);
}

// A realigned frame of varying size needs DWARF expressions.
KEEP static void realigned(void (*leaf)(void)) {
    volatile char aligned[64] __attribute__((aligned(64))), *varying = alloca(sink % 64 + 1);
    aligned[0] = varying[0] = 1;
    leaf();
    sink += aligned[0];
}

KEEP static void recurse(int depth, void (*leaf)(void)) {
    volatile char frame[400];
    frame[0] = depth;
    depth ? recurse(depth - 1, leaf) : realigned(leaf);
    sink += frame[0];
}

KEEP static void read_clock(void) {
    struct timespec now;
    for (int i = 0; i < 1000; i++) clock_gettime(CLOCK_MONOTONIC, &now);
}

KEEP static void enter_kernel(void) {
    for (int i = 0; i < 1000; i++) sink += syscall(SYS_getppid);
}

KEEP static void handler(int signal) {
    for (int i = 0; i < 100; i++) sort();
}

KEEP static void take_signal(void) {
    raise(SIGUSR1);
    sink++;
}

KEEP static void *thread_main(void *unused) {
    for (;;) recurse(5, sort);
}

#ifndef NO_LIBRARIES
KEEP static void use_libraries(void) {
    const char *paths[] = {"./first.so", "./second.so"};
    for (int i = 0; i < 2; i++) {
        void *library = dlopen(paths[i], RTLD_LAZY);
        void (*spin)(void) = dlsym(library, "spin");
        i ? recurse(0, spin) : spin();
        dlclose(library);
    }
}
#else
#define use_libraries sort
#endif

int main(int count, char **arguments) {
    const char *mode = arguments[1];
    pthread_t thread;
    signal(SIGUSR1, handler);
    if (!strcmp(mode, "thread") && !pthread_create(&thread, NULL, thread_main, NULL)) pthread_exit(NULL);
    for (;;) {
        if (!strcmp(mode, "sort")) recurse(40, sort);
        if (!strcmp(mode, "deep")) recurse(200, sort);
        if (!strcmp(mode, "clock")) recurse(2, read_clock);
        if (!strcmp(mode, "kernel")) recurse(2, enter_kernel);
        if (!strcmp(mode, "signal")) recurse(2, take_signal);
        if (!strcmp(mode, "libraries")) use_libraries();
    }
}
