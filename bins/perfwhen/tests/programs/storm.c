// usage: storm CHILDREN. Four parents each start that many children, at most eight at a time.
// Every child calls getsid three times.
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int children = argc > 1 ? atoi(argv[1]) : 0;
    for (int parent = 0; parent < 4; parent++) {
        if (fork() != 0) continue;
        for (int child = 0; child < children; child++) {
            if (child >= 8) wait(NULL);
            pid_t pid = fork();
            if (pid < 0) abort();
            if (pid > 0) continue;
            for (int call = 0; call < 3; call++) getsid(0);
            _exit(0);
        }
        break;
    }
    while (wait(NULL) > 0) {}
}
