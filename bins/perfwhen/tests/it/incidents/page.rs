//! The page, in Chromium. Each test runs the scenario of its name in `page.mjs`.

use serde_json::json;

use super::*;

fn drive(records: &[Value], more_paths: &str, scenario: &str) -> String {
    let folder = testkit::scratch();
    fs::write(folder.path().join("log"), lines(records)).unwrap();
    run_in(folder.path(), &format!("-o page.html log {more_paths}")).succeeds();
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/it/incidents/page.mjs");
    testkit::browser::drive(&folder.path().join("page.html"), script, &[scenario])
}

#[test]
fn explore() {
    testkit::require_browser!();
    let culprits = json!([{"tid": 8, "comm": "saver", "evidence": "held the mutex", "stack": stack("save < work", 0)}]);
    let fields = json!({"culprits": culprits, "host": "db-1", "snapshot": "/no/such.data"});
    let mut records = Vec::from_iter((0..30).map(|at| incident(at * 600, 10, "rebuild < main")));
    records.push(with(stall(8 * 3600, 900, "lock", "get < main"), fields));
    assert_eq!(drive(&records, "", "explore"), "done\n");
}

#[test]
fn timeline() {
    testkit::require_browser!();
    let title = drive(&[], &stored("v2/snapshot.data"), "timeline");
    assert_eq!(title, "snapshot.data\n");
}

#[test]
fn names_stay_text() {
    testkit::require_browser!();
    let name = "</script><img src=x onerror=console.error(1)>\u{202e}";
    let culprits = json!([{"comm": name, "evidence": name, "cgroup": name}]);
    let fields = json!({"host": name, "comm": name, "snapshot": name, "culprits": culprits});
    let shown = drive(&[with(stall(1, 5, name, name), fields)], "", "text");
    let expected = r"Culprit </script><img src=x onerror=console.error(1)>\u{202e}";
    assert!(
        shown.contains(expected) && !shown.contains('\u{202e}'),
        "{shown}"
    );
}

#[test]
fn empty() {
    testkit::require_browser!();
    assert_eq!(drive(&[], "", "text").trim(), "0 incidents");
}
