/* Spins in the function that the file `phase` names by its first letter, until that is `q`. */
#include <stdio.h>
#include <unistd.h>

static void spin(void) {
    for (volatile int n = 0; n < 2000000; n++) {}
}
void early_work(void) { spin(); }
void late_work(void) { spin(); }

int main(void) {
    for (;;) {
        FILE *file = fopen("phase", "r");
        int phase = file ? fgetc(file) : 'q';
        if (phase == 'q') return 0;
        fclose(file);
        if (phase == 'l') late_work();
        else early_work();
    }
}
