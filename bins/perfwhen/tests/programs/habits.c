// Servers whose idle waits are easy to mistake. Requests come every 5 ms, with two long pauses.
// usage: habits queue-lock | first-thread | timed-wait | idle-holder | keep-alive-tcp | keep-alive-unix | busy-poll
#define _GNU_SOURCE
#include <fcntl.h>
#include <linux/futex.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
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

static int connect_to(int listener) {
    struct sockaddr_storage address;
    socklen_t size = sizeof address;
    getsockname(listener, (struct sockaddr *)&address, &size);
    int connection = socket(address.ss_family, SOCK_STREAM, 0);
    if (connect(connection, (struct sockaddr *)&address, size)) _exit(1);
    return connection;
}
static int listen_on(int family) {
    int listener = socket(family, SOCK_STREAM, 0);
    struct sockaddr_in address = {.sin_family = family, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    // Without a path, the kernel makes up an abstract one.
    if (bind(listener, (struct sockaddr *)&address, family == AF_UNIX ? sizeof(sa_family_t) : sizeof address)) _exit(1);
    listen(listener, 8);
    return listener;
}
NAMED ask_database(int listener) {
    int connection = connect_to(listener);
    poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, 200);
}
NAMED serve_client(int connection, int database) {
    static int served;
    for (char request;;) {
        // Some servers poll first, for the sake of a timeout.
        if (served % 20 < 10) poll(&(struct pollfd){.fd = connection, .events = POLLIN}, 1, -1);
        if (read(connection, &request, 1) != 1) return;
        if (request == '.') _exit(0);
        if (++served == 133) ask_database(database);
    }
}
// Accepts a connection, and blocks on it between that client's requests.
static void keep_alive(int family) {
    int listener = listen_on(family);
    if (!fork()) {
        for (int i = 0, connection = -1; i <= 200; i++) {
            if (i % 10 == 0) {
                close(connection);
                usleep(10000);
                connection = connect_to(listener);
            }
            if (write(connection, i == 200 ? "." : "?", 1) != 1) break;
            usleep(i == 175 || i == 185 ? 200000 : i == 132 ? 250000 : 5000);
        }
        _exit(0);
    }
    prctl(PR_SET_NAME, "server");
    for (int database = listen_on(family);;) {
        int connection = accept(listener, NULL, NULL);
        serve_client(connection, database);
        close(connection);
    }
}

// Its poll finds work for a long time before it first has to wait.
static void busy_poll(void) {
    struct pollfd watched[] = {{.fd = requests[0], .events = POLLIN}, {.fd = open("/dev/zero", O_RDONLY)}};
    for (char request;;) {
        watched[1].events = clock() < CLOCKS_PER_SEC * 6 / 10 ? POLLIN : 0;
        poll(watched, 2, -1);
        if (watched[0].revents && read(requests[0], &request, 1) != 1) _exit(0);
    }
}

int main(int count, char **words) {
    if (count != 2 || pipe(requests)) return 1;
    if (!strcmp(words[1], "keep-alive-tcp")) keep_alive(AF_INET);
    if (!strcmp(words[1], "keep-alive-unix")) keep_alive(AF_UNIX);
    if (!fork()) send_requests();
    close(requests[1]);
    prctl(PR_SET_NAME, "server");
    if (!strcmp(words[1], "queue-lock")) {
        for (int i = 0; i < 4; i++) pthread_create(&(pthread_t){0}, NULL, worker, NULL);
        pause();
    }
    if (!strcmp(words[1], "busy-poll")) busy_poll();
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
