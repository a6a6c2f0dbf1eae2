// usage: generated [fork|late]. Runs generated x86-64 code, lists it in a perf map, and prints the map's path.
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

static const unsigned char countdown[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};

static void list(void *code) {
    char path[64];
    sprintf(path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx b jitted_loop\n", (long)code);
    fclose(map);
    puts(path);
    fflush(stdout);
}

int main(int count, char **words) {
    const char *mode = count > 1 ? words[1] : "";
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, countdown, sizeof countdown);
    if (strcmp(mode, "late")) list(code);
    if (!strcmp(mode, "fork") && fork()) return wait(0) < 0;
    while (clock() < CLOCKS_PER_SEC / 3) ((void (*)(long))code)(2000000);
    if (!strcmp(mode, "late")) list(code);
}
