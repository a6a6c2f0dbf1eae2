use evspec::{CpuSet, Error};

#[test]
fn cpu_lists_are_merged_and_checked() {
    assert_eq!(
        CpuSet::parse("8, 0-2,1 - 3,8,\n").unwrap().to_string(),
        "0-3,8"
    );
    for list in ["", "x", "3-1", "-1", "0-", "0-99999999999", "1.5"] {
        assert!(
            matches!(CpuSet::select(list), Err(Error::CpuList(_))),
            "{list}"
        );
    }
    let error = CpuSet::select("0,9999").unwrap_err();
    assert!(error.is_usage() && error.to_string().contains("CPU 9999 does not exist"));
    let possible = CpuSet::possible().unwrap();
    assert!(
        CpuSet::online()
            .unwrap()
            .iter()
            .all(|cpu| possible.contains(cpu))
    );
}
