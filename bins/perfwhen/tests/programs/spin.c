// usage: spin [thread|nameless|large|forever]. Spins in `spin`, called from `work`.
#include <pthread.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>

static int forever;

__attribute__((noinline)) void spin(void) {
    while (forever || clock() < CLOCKS_PER_SEC / 4)
        for (volatile int i = 0; i < 2000000; i++) {}
}

__attribute__((noinline)) void *work(void *result) {
    spin();
    return result;
}

// Its frame is larger than any copy of the stack.
__attribute__((noinline)) int large(void) {
    volatile char room[100000];
    for (int i = 0; i < sizeof room; i++) room[i] = 0;
    work(0);
    return room[0];
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    pthread_t thread;
    forever = !strcmp(mode, "forever");
    if (!strcmp(mode, "nameless")) prctl(PR_SET_NAME, "");
    if (!strcmp(mode, "large")) return large();
    if (!strcmp(mode, "thread")) return pthread_create(&thread, 0, work, 0) || pthread_join(thread, 0);
    return work(0) != 0;
}
