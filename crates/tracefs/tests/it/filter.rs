fn check(filter: &str) -> Result<(), String> {
    let fields = [
        ("char prev_comm[16]", 16, false),
        ("pid_t prev_pid", 4, true),
    ];
    let format = crate::format_with(&fields, r#""""#);
    format
        .check_filter(filter)
        .map_err(|error| error.to_string())
}

#[test]
fn the_kernels_language_passes() {
    for filter in [
        "prev_pid==1",
        " !(prev_pid & 0x10) || (prev_comm ~ \"a) && *\" && common_pid != -1) ",
        "prev_comm != 'x'&&comm==\"y\"&&CPU<010",
        "prev_pid & CPUS{0-3}",
    ] {
        assert_eq!(check(filter), Ok(()), "{filter}");
    }
}

#[test]
fn a_bad_filter_names_its_cause_and_the_fields() {
    for (filter, cause) in [
        ("prev_pdi == 1", "did you mean `prev_pid`?"),
        ("prev_comm == bash", "write \"bash\" in quotes"),
        ("prev_comm > \"a\"", "compare it with"),
        ("prev_pid ~ \"a\"", "is a number"),
        ("prev_pid = 1", "needs one of"),
        ("prev_pid && prev_pid", "needs one of"),
        ("prev_pid == 5ms", "`5ms` is not an integer"),
        (
            "prev_pid == 1 and prev_pid == 2",
            "expected `&&` or `||` at `and",
        ),
        ("(prev_pid == 1", "never closed"),
        ("prev_pid == 1)", "closes nothing"),
        ("prev_comm == \"a", "never closed"),
        ("prev_pid ==", "a value"),
        ("", "a field"),
        (&"(".repeat(5000), "longer than"),
    ] {
        let message = check(filter).unwrap_err();
        assert!(message.contains(cause), "{message}");
        assert!(message.ends_with("prev_comm, prev_pid, common_pid"));
    }
}
