//! Mappings whose records were lost.

use testkit::require_perf;

use super::{Bench, number};
use crate::common::{Run, Value, symbols};

/// Runs one library in its main thread. Then it stops the recorder, overflows the side band, and
/// runs another library at the same address in a second thread.
const PROGRAM: &str = r#"
    #define _GNU_SOURCE
    #include <dlfcn.h>
    #include <pthread.h>
    #include <sched.h>
    #include <signal.h>
    #include <stdlib.h>
    #include <sys/mman.h>
    #include <time.h>
    #include <unistd.h>
    static void (*spin)(void);
    static pthread_barrier_t loaded;
    static void run(long ms) {
        for (clock_t start = clock(); clock() - start < ms * (CLOCKS_PER_SEC / 1000);) spin();
    }
    static void *later(void *unused) {
        pthread_barrier_wait(&loaded);
        run(100);
        kill(getppid(), SIGCONT);
        run(1500);
        return unused;
    }
    int main(void) {
        cpu_set_t one = {0};
        CPU_SET(sched_getcpu(), &one);
        sched_setaffinity(0, sizeof one, &one);
        pthread_t thread;
        pthread_barrier_init(&loaded, 0, 2);
        pthread_create(&thread, 0, later, 0);
        void *library = dlopen("./alpha.so", RTLD_NOW), *first = spin = dlsym(library, "alpha");
        run(200);
        kill(getppid(), SIGSTOP);
        usleep(100000);
        for (int i = 0; i < 20000; i++) munmap(mmap(0, 4096, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 4096);
        dlclose(library);
        spin = dlsym(dlopen("./omega.so", RTLD_NOW), "omega");
        pthread_barrier_wait(&loaded);
        pthread_join(thread, 0);
        return spin != first;
    }
"#;

/// Replaces one library with another, and then stops the recorder while samples go on.
const LOSES_SAMPLES: &str = r#"
    #include <dlfcn.h>
    #include <signal.h>
    #include <time.h>
    #include <unistd.h>
    int main(void) {
        dlclose(dlopen("./alpha.so", RTLD_NOW));
        void (*spin)(void) = dlsym(dlopen("./omega.so", RTLD_NOW), "omega");
        for (int phase = 1; phase <= 2; phase++) {
            kill(getppid(), phase == 1 ? SIGSTOP : SIGCONT);
            while (clock() < phase * CLOCKS_PER_SEC / 2) spin();
        }
    }
"#;

/// With `source` as the program `swap`, and the libraries `alpha.so` and `omega.so`.
fn with_libraries(source: &str) -> Bench {
    let bench = Bench::new();
    let folder = bench.0.path();
    testkit::compile_c(folder, "swap", source, &["-O1", "-pthread"]);
    for name in ["alpha", "omega"] {
        let source = format!("void {name}(void) {{ for (volatile int i = 0; i < 300000; i++); }}");
        testkit::compile_c(
            folder,
            &format!("{name}.so"),
            &source,
            &["-shared", "-fPIC"],
        );
    }
    bench
}

#[test]
fn a_loss_of_samples_alone_costs_no_names() {
    require_perf!();
    let bench = with_libraries(LOSES_SAMPLES);
    let mut record = bench.perfwhen("record -e cpu-clock:u -F 1000 -m 2 ./swap");
    record.run().exits(0, "samples and 0 other records");
    let samples = bench.samples();
    assert!(samples.iter().any(|it| symbols(it) == ["omega"]));
    assert!(
        samples
            .iter()
            .all(|it| it["stack"][0]["reason"] != "records lost")
    );
}

#[test]
fn code_that_was_replaced_during_a_loss_never_gets_the_old_name() {
    require_perf!();
    let bench = with_libraries(PROGRAM);
    for flags in ["-g", "--call-graph dwarf,1024"] {
        let mut record = bench.perfwhen(&format!("record -e cpu-clock:u -F 200 {flags} ./swap"));
        record.run().succeeds();
        let samples = bench.samples();
        let count = |is_main: bool, name: &str| {
            let in_thread = |it: &&Value| (number(&it["tid"]) == number(&it["pid"])) == is_main;
            let samples = samples.iter().filter(in_thread);
            samples.filter(|it| symbols(it).contains(&name)).count()
        };
        assert!(
            count(true, "alpha") > 0,
            "{flags}: earlier samples keep their names"
        );
        assert_eq!(count(false, "alpha"), 0, "{flags}");
        assert!(
            count(false, "omega") > 0,
            "{flags}: the process is described again"
        );
    }
}
