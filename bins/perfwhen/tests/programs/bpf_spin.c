// Loads a BPF program named `spinner`, says so, and runs it for as many seconds as its argument says.
#include <linux/bpf.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

// Over a page of machine code.
#define STEPS 3000

int main(int count, char **arguments) {
    static struct bpf_insn code[STEPS + 2] = {{.code = BPF_LDX | BPF_MEM | BPF_W, .src_reg = 1}};
    for (int i = 1; i <= STEPS; i++) code[i] = (struct bpf_insn){.code = BPF_ALU64 | BPF_MUL | BPF_K, .imm = 12345};
    code[STEPS + 1].code = BPF_JMP | BPF_EXIT;
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = STEPS + 2, .prog_name = "spinner"}, run;
    load.insns = (unsigned long)code;
    load.license = (unsigned long)"MIT";
    static char packet[64];
    run.test.prog_fd = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    run.test.data_in = (unsigned long)packet;
    run.test.data_size_in = sizeof packet;
    run.test.repeat = 1000;
    puts("loaded");
    fflush(stdout);
    for (time_t end = time(NULL) + atoi(arguments[1]); time(NULL) <= end;) {
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof run)) return perror("bpf"), 1;
    }
}
