// usage: marked REQUESTS. USDT probes with a semaphore, arguments and two sites. 0 runs for ever.
#define _SDT_HAS_SEMAPHORES 1
#include <stdlib.h>
#include <sys/sdt.h>
#include <unistd.h>

unsigned short shop_order__start_semaphore __attribute__((section(".probes")));
unsigned short shop_order__done_semaphore __attribute__((section(".probes")));

__attribute__((noinline)) static void order(int number, const char *item) {
    if (shop_order__start_semaphore) STAP_PROBE2(shop, order__start, number, item);
    if (number % 10 == 7) {
        usleep(30000);
        STAP_PROBE2(shop, order__done, number, -5);
    } else {
        STAP_PROBE2(shop, order__done, number, number * 2);
    }
}

int main(int argc, char **argv) {
    int requests = atoi(argv[1]);
    char items[][8] = {"pencil", "piano"};
    for (int number = 0; number < requests || !requests; number++)
        order(number, items[number % 10 == 7]);
    // Tells whether the semaphore was set.
    return shop_order__start_semaphore ? 0 : 9;
}
