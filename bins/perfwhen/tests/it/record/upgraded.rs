//! A library that was replaced on disk while a process still runs the old one.

use testkit::{require_programs, require_root};

use super::{Bench, count_in};
use crate::common::{Run, unprivileged};

const UNIT: &str = include_str!("../../../../../docs/deploy/perfwhen.service");

#[test]
fn an_upgraded_library_is_named_with_the_units_capabilities() {
    require_root!();
    require_programs!("setpriv");
    let bench = Bench::new();
    let folder = bench.0.path();
    for name in ["old_code", "new_code"] {
        let source = format!("void {name}(void) {{ for (;;); }}");
        testkit::compile_c(folder, name, &source, &["-shared", "-fPIC"]);
    }
    let program = r#"
        #include <dlfcn.h>
        #include <stdio.h>
        #include <unistd.h>
        int main(void) {
            void (*run)(void) = dlsym(dlopen("./old_code", RTLD_NOW), "old_code");
            rename("new_code", "old_code");
            alarm(20);
            run();
        }"#;
    testkit::compile_c(folder, "server", program, &[]);
    // This leaves a copy of the binary that any user may run.
    drop(unprivileged(folder, ""));

    let mut lines = UNIT.lines();
    let granted = lines.find_map(|line| line.strip_prefix("AmbientCapabilities="));
    let granted = granted
        .unwrap()
        .to_lowercase()
        .replace("cap_", "+")
        .replace(' ', ",");
    let line = format!(
        "./server & trap 'kill $!' EXIT; while [ -e new_code ]; do sleep 0.01; done
         setpriv --reuid {user} --regid {user} --clear-groups --inh-caps -all,{granted} --ambient-caps -all,{granted} \
             ./perfwhen record -e cpu-clock:u -F 500 -p $! --duration 0.5",
        user = testkit::NOBODY,
    );
    bench.shell(&line).run().succeeds();
    let samples = bench.samples();
    assert!(count_in(&samples, &["old_code"]) > 0);
    assert_eq!(count_in(&samples, &["new_code"]), 0);
}
