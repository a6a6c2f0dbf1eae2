// Prints its load bias, the bounds of its code and the address of `work`, then waits for input to end.
#define _GNU_SOURCE
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#ifndef WORK
#define WORK work
#endif

static volatile int sink;

static inline __attribute__((always_inline)) int innermost(int x) {
    sink = x * 7;
    return sink + 3;
}

static inline __attribute__((always_inline)) int middle(int x) {
    sink = innermost(x);
    return sink ^ x;
}

static __attribute__((noipa)) int local_function(int x) { return middle(x) + 1; }

__attribute__((noipa)) int WORK(int x) { return local_function(x) + middle(x + sink); }

__attribute__((noipa, section(".far"))) int far_away(int x) { return middle(x); }

static int describe(struct dl_phdr_info *info, size_t size, void *unused) {
    unsigned long start = -1, end = 0;
    for (int i = 0; i < info->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &info->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD && segment->p_flags & PF_X) {
            start = segment->p_vaddr < start ? segment->p_vaddr : start;
            end = segment->p_vaddr + segment->p_memsz;
        }
    }
    printf("%lx %lx %lx %lx\n", info->dlpi_addr, start, end, (unsigned long)WORK);
    return 1;
}

static void *wait_for_end(void *unused) {
    while (getchar() != EOF) {}
    exit(0);
}

int main(int count, char **arguments) {
    WORK(far_away(count));
    dl_iterate_phdr(describe, NULL);
    fflush(stdout);
    if (count > 1) {
        pthread_t thread;
        pthread_create(&thread, NULL, wait_for_end, NULL);
        pthread_exit(NULL);
    }
    wait_for_end(NULL);
}
