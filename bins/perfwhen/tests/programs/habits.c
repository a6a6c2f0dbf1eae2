// Servers whose idle waits are easy to mistake. Requests come every 5 ms, with two long pauses.
// usage: habits queue-lock | first-thread | timed-wait | idle-holder
#define _GNU_SOURCE
#include <linux/futex.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, noipa)) static void
static int requests[2];
static sem_t never;

// Like Rust's mutex, it records no owner.
static atomic_int queue;
NAMED lock_contended(void) {
    while (atomic_exchange(&queue, 2)) syscall(SYS_futex, &queue, FUTEX_WAIT_PRIVATE, 2, NULL);
}
static void *worker(void *unused) {
    for (char request;;) {
        lock_contended();
        if (read(requests[0], &request, 1) != 1) _exit(0);
        atomic_store(&queue, 0);
        syscall(SYS_futex, &queue, FUTEX_WAKE_PRIVATE, 1);
        for (volatile int i = 0; i < 100000; i++) {
        }
    }
    return unused;
}

NAMED await_backend(void) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_sec += (until.tv_nsec + 200000000) / 1000000000;
    until.tv_nsec = (until.tv_nsec + 200000000) % 1000000000;
    sem_timedwait(&never, &until);
}
// Its only wait is one that it idles in.
static pthread_mutex_t table = PTHREAD_MUTEX_INITIALIZER;
static void *refresh(void *unused) {
    prctl(PR_SET_NAME, "holder");
    for (int round = 0;; round++) {
        if (round % 3 == 0) pthread_mutex_lock(&table);
        poll(&(struct pollfd){.fd = -1}, 1, 80);
        if (round % 3 == 0) pthread_mutex_unlock(&table);
    }
    return unused;
}
static void *nothing(void *unused) { return unused; }

static void send_requests(void) {
    prctl(PR_SET_NAME, "client");
    usleep(1300000);
    for (int i = 0; i < 200; i++) {
        if (write(requests[1], "?", 1) != 1) break;
        usleep(i == 150 ? 1300000 : i == 170 ? 300000 : 5000);
    }
    _exit(0);
}

int main(int count, char **words) {
    if (count != 2 || pipe(requests)) return 1;
    if (!fork()) send_requests();
    close(requests[1]);
    prctl(PR_SET_NAME, "server");
    if (!strcmp(words[1], "queue-lock")) {
        for (int i = 0; i < 4; i++) pthread_create(&(pthread_t){0}, NULL, worker, NULL);
        pause();
    }
    if (!strcmp(words[1], "idle-holder")) pthread_create(&(pthread_t){0}, NULL, refresh, NULL);
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, requests[0], &(struct epoll_event){.events = EPOLLIN});
    for (int served = 0;; served++) {
        char request;
        epoll_wait(poller, &(struct epoll_event){0}, 1, -1);
        if (read(requests[0], &request, 1) != 1) return 0;
        pthread_mutex_lock(&table);
        pthread_mutex_unlock(&table);
        if (served == 140 && !strcmp(words[1], "first-thread")) pthread_create(&(pthread_t){0}, NULL, nothing, NULL);
        if (served == 140 && !strcmp(words[1], "timed-wait")) await_backend();
    }
}
