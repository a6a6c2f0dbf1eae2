// Spends a third of a second deep inside the standard library's templates.
#include <algorithm>
#include <ctime>
#include <vector>

template <typename Item> void rebuild_index(std::vector<Item> &items) {
    while (std::clock() < CLOCKS_PER_SEC / 3) {
        std::reverse(items.begin(), items.end());
        std::sort(items.begin(), items.end());
    }
}

int main() {
    std::vector<std::pair<int, long>> items(20000);
    rebuild_index(items);
}
