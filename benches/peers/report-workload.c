// A toy query server on two threads, for profiles with many distinct stacks: recursion, inlined
// calls, callbacks through libc, page faults and system calls. Its argument is seconds to run.
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#define FUNCTION __attribute__((noipa, optimize("no-optimize-sibling-calls"))) static
#define INLINED __attribute__((always_inline)) static inline

enum { ROWS = 1500, PAGE = 4096 };

static __thread uint64_t state = 1;
static __thread uint64_t rows[ROWS];
static double deadline;

INLINED uint64_t next_random(void) {
    state ^= state << 13;
    state ^= state >> 7;
    return state ^= state << 17;
}

INLINED uint64_t hash_key(uint64_t key) {
    for (int round = 0; round < 12; round++) key = (key ^ key >> 29) * 0xbf58476d1ce4e5b9;
    return key;
}

FUNCTION void next_token(void) {
    for (int n = 0; n < 900; n++) next_random();
}

FUNCTION void parse_expression(int depth);

FUNCTION void parse_term(int depth) {
    next_token();
    if (depth > 0 && next_random() % 4) parse_expression(depth - 1);
}

FUNCTION void parse_call(int depth) {
    parse_term(depth);
    if (next_random() % 2) parse_term(depth);
}

FUNCTION void parse_expression(int depth) {
    if (next_random() % 3) parse_term(depth);
    else parse_call(depth);
}

FUNCTION void parse_query(void) {
    for (int clause = 0; clause < 14; clause++) parse_expression(8);
}

FUNCTION void scan_table(void) {
    for (int pass = 0; pass < 6; pass++)
        for (int row = 0; row < ROWS; row++) rows[row] = hash_key(next_random());
}

FUNCTION int compare_rows(const void *a, const void *b) {
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

FUNCTION void sort_rows(void) { qsort(rows, ROWS, sizeof *rows, compare_rows); }

FUNCTION void build_hash_table(void) {
    enum { BYTES = 40 * PAGE, SLOTS = BYTES / sizeof(uint64_t) };
    uint64_t *table = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (table == MAP_FAILED) abort();
    for (int row = 0; row < ROWS; row++) table[hash_key(rows[row]) % SLOTS] = row;
    munmap(table, BYTES);
}

FUNCTION void execute_plan(void) {
    scan_table();
    build_hash_table();
    sort_rows();
}

FUNCTION void send_reply(const int pipe_ends[2]) {
    char packet[PAGE / 2] = "";
    for (int row = 0; row < ROWS; row += 12) {
        snprintf(packet, sizeof packet, "%d: %lu", row, (unsigned long)rows[row]);
        if (write(pipe_ends[1], packet, sizeof packet) < 0) abort();
        if (read(pipe_ends[0], packet, sizeof packet) < 0) abort();
    }
}

FUNCTION void handle_request(const int pipe_ends[2]) {
    parse_query();
    execute_plan();
    send_reply(pipe_ends);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

FUNCTION void *serve(void *unused) {
    int pipe_ends[2];
    if (pipe(pipe_ends)) abort();
    while (now() < deadline) handle_request(pipe_ends);
    return unused;
}

int main(int argc, char **argv) {
    pthread_t threads[2];
    deadline = now() + (argc > 1 ? atof(argv[1]) : 1);
    for (int n = 0; n < 2; n++) pthread_create(&threads[n], 0, serve, 0);
    for (int n = 0; n < 2; n++) pthread_join(threads[n], 0);
}
