// A workload with known answers. Each argument is one step, and they run in order:
//   cpu=N name=TEXT fifo=PRIORITY nice=N batch     change the calling thread
//   sleep=MS spin=MS faults=MS kernel=MS           take that long, in the function of that name
//   deep=MS                                        spin, under a thousand nested calls
//   calls=N                                        call getppid N times
//   lookups=MS udp=MS                              BPF map lookups; datagrams to itself on loopback
//   thread fork                                    run the remaining steps in a new thread or child
//   rival                                          start a child that spins until this process ends
//   wait                                           read a byte from standard input
//   repeat=N                                       run the remaining steps N times
// Each spin prints its start and end on CLOCK_MONOTONIC to standard error.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <linux/bpf.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STEP __attribute__((noinline)) static void

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void need(int holds, const char *what) {
    if (!holds) perror(what), exit(99);
}

STEP spin(long long end) {
    long long start = now();
    while (now() < end)
        for (volatile int i = 0; i < 20000; i++) {}
    fprintf(stderr, "spin %lld %lld\n", start, now());
}

STEP descend_through_a_function_with_a_long_name(int depth, long long end) {
    if (depth) descend_through_a_function_with_a_long_name(depth - 1, end);
    else spin(end);
}

STEP faults(long long end) {
    enum { SIZE = 1 << 20 };
    while (now() < end) {
        char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        for (int offset = 0; offset < SIZE; offset += 4096)
            for (volatile int i = memory[offset] = 1; i < 4000; i++) {}
        munmap(memory, SIZE);
    }
}

STEP kernel(long long end) {
    static char buffer[1 << 20];
    int random = open("/dev/urandom", O_RDONLY);
    while (now() < end) need(read(random, buffer, sizeof buffer) > 0, "read");
    close(random);
}

STEP lookups(long long end) {
    static char value[1 << 16];
    union bpf_attr create = {.map_type = BPF_MAP_TYPE_ARRAY, .key_size = 4, .value_size = sizeof value, .max_entries = 1};
    int key = 0, map = syscall(SYS_bpf, BPF_MAP_CREATE, &create, sizeof create);
    need(map >= 0, "bpf");
    union bpf_attr lookup;
    memset(&lookup, 0, sizeof lookup);
    lookup.map_fd = map, lookup.key = (uintptr_t)&key, lookup.value = (uintptr_t)value;
    while (now() < end) need(!syscall(SYS_bpf, BPF_MAP_LOOKUP_ELEM, &lookup, sizeof lookup), "lookup");
}

STEP udp(long long end) {
    struct sockaddr_in self = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof self;
    int fd = socket(AF_INET, SOCK_DGRAM, 0);
    need(!bind(fd, (void *)&self, size) && !getsockname(fd, (void *)&self, &size), "bind");
    while (now() < end) sendto(fd, "", 1, 0, (void *)&self, size);
    close(fd);
}

static void schedule(int policy, int priority) {
    need(!sched_setscheduler(0, policy, &(struct sched_param){priority}), "sched_setscheduler");
}

static void *run(void *argument) {
    for (char **step = argument; *step; step++) {
        char *value = strchrnul(*step, '=');
        long long number = *value ? atoll(++value) : 0, end = now() + number * 1000000;
#define IS(name) (!strncmp(*step, name, strlen(name)))
        if (IS("cpu=")) {
            cpu_set_t set;
            CPU_ZERO(&set);
            CPU_SET(number, &set);
            need(!sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
        } else if (IS("name=")) prctl(PR_SET_NAME, value);
        else if (IS("fifo=")) schedule(SCHED_FIFO, number);
        else if (IS("batch")) schedule(SCHED_BATCH, 0);
        else if (IS("nice=")) need(!setpriority(PRIO_PROCESS, 0, number), "nice");
        else if (IS("sleep=")) usleep(number * 1000);
        else if (IS("spin=")) spin(end);
        else if (IS("deep=")) descend_through_a_function_with_a_long_name(1000, end);
        else if (IS("faults=")) faults(end);
        else if (IS("kernel=")) kernel(end);
        else if (IS("lookups=")) lookups(end);
        else if (IS("udp=")) udp(end);
        else if (IS("calls=")) while (number--) syscall(SYS_getppid);
        else if (IS("wait")) need(read(0, &(char){0}, 1) >= 0, "read");
        else if (IS("rival")) {
            if (!fork())
                for (prctl(PR_SET_PDEATHSIG, SIGKILL), prctl(PR_SET_NAME, "rival"), alarm(30);;) {}
        } else if (IS("repeat=")) {
            while (number--) run(step + 1);
            break;
        } else if (IS("thread")) {
            pthread_t thread;
            pthread_create(&thread, 0, run, step + 1);
            pthread_join(thread, 0);
            break;
        } else if (IS("fork")) {
            if (!fork()) run(step + 1), _exit(0);
            wait(0);
            break;
        } else need(0, *step);
    }
    return 0;
}

int main(int count, char **steps) {
    run(steps + (count > 0));
    return 0;
}
