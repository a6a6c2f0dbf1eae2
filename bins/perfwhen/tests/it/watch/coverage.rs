//! What a watch observes on an idle CPU and beside other tools, and the alert on the rest.

use super::*;
use crate::common::Run;

#[test]
fn the_blind_alert_spares_a_host_whose_idle_cpus_are_throttled() {
    testkit::require_programs!("promtool");
    // For each minute: the seconds observed, unobserved and throttled, and the ticks.
    let hosts = [
        ("idle", [50, 10, 10, 50_000], false),
        ("losing", [50, 10, 0, 50_000], true),
        ("mostly-throttled", [20, 40, 40, 20_000], true),
        ("stopped", [0, 0, 0, 0], true),
    ];
    let metrics = "observed_seconds unobserved_seconds throttled_seconds ticks";
    let tests = hosts.map(|(host, steps, fires)| {
        let series = metrics.split(' ').zip(steps).map(|(name, step)| {
            serde_json::json!({
                "series": format!("perfwhen_{name}_total{{instance='{host}'}}"),
                "values": format!("0+{step}x40"),
            })
        });
        serde_json::json!({
            "interval": "1m",
            "input_series": Vec::from_iter(series),
            "promql_expr_test": [{
                "expr": "count(ALERTS{alertname='PerfwhenBlind', alertstate='firing'}) or vector(0)",
                "eval_time": "30m",
                "exp_samples": [{"labels": "{}", "value": u8::from(fires)}],
            }],
        })
    });
    let rules = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/deploy/perfwhen.rules.yml");
    let folder = testkit::scratch();
    let file = folder.path().join("tests.yml");
    let text = serde_json::json!({"rule_files": [rules], "tests": tests}).to_string();
    std::fs::write(&file, text).unwrap();
    let mut promtool = Command::new("promtool");
    promtool.args(["test", "rules"]).arg(file).run().succeeds();
}
