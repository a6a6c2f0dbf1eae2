// usage: throws [IDLE_MS]. Makes 100 calls of each function, of which every tenth throws.
#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <unistd.h>

#define KEPT __attribute__((noipa))

namespace shop {
KEPT int price(int item) {
    if (item == 43 || item == 59) usleep(120000);
    if (item % 10 == 9) throw std::runtime_error("sold out");
    return item * 2;
}
KEPT int price(const char *item) { return item[0]; }
KEPT int quote(int item) { return price(item); }
static inline __attribute__((always_inline)) int tax(int price) { return price + getpid() % 2; }
}

KEPT int bill(int item) { return shop::tax(shop::price("tea")); }

int main(int argc, char **argv) {
    int caught = 0;
    for (int item = 0; item < 100; item++) {
        try {
            bill(shop::quote(item));
        } catch (const std::exception &) {
            caught++;
        }
    }
    if (argc > 1) usleep(1000 * atoi(argv[1]));
    return caught != 10;
}
