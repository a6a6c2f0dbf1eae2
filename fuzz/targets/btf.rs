#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(btf) = ebpf::btf::Btf::read(bytes, ebpf::btf::Detail::Everything) else {
        return;
    };
    for path in ["comm", "queue.length", "next.next.length", "bits"] {
        harness::shown(btf.member("task", path));
    }
    harness::shown(btf.per_cpu_variable("runqueues"));
});
