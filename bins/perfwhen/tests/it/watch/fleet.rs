//! The metrics, the alert rule and the systemd unit, with the real programs on loopback.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;

use super::*;
use crate::common::{Run, Running};

fn shipped(name: &str) -> String {
    std::fs::read_to_string(
        Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("../../docs/deploy")
            .join(name),
    )
    .unwrap()
}

fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0")
        .unwrap()
        .local_addr()
        .unwrap()
        .port()
}

/// Empty while the server is not up.
fn get(port: u16, path: &str) -> String {
    let mut body = String::new();
    if let Ok(mut stream) = TcpStream::connect(("127.0.0.1", port)) {
        let _ = write!(stream, "GET {path} HTTP/1.0\r\n\r\n")
            .and_then(|()| stream.read_to_string(&mut body));
    }
    body
}

fn serve(lab: &Lab, line: String) -> Running {
    lab.shell("", &format!("exec {line} --log.level=error"))
        .stdin(Stdio::null())
        .start()
}

#[test]
fn a_real_stall_makes_the_alert_fire() {
    let lab = root_lab!();
    testkit::require_programs!("prometheus", "prometheus-node-exporter");
    let exporter = free_port();
    let server = free_port();
    let config = format!(
        "global: {{scrape_interval: 500ms, evaluation_interval: 500ms}}\nrule_files: [rules.yml]\n\
         scrape_configs: [{{job_name: node, static_configs: [{{targets: ['127.0.0.1:{exporter}']}}]}}]\n"
    );
    std::fs::write(lab.file("config.yml"), config).unwrap();
    std::fs::write(lab.file("rules.yml"), shipped("perfwhen.rules.yml")).unwrap();
    let words = "hrtimer -e sched:sched_switch --period 20ms --for 3 -o log --metrics st\"all.prom sched_switch==0&&comm==\"worker\"";
    let _watch = perfwhen_in(lab.path(), words).start();
    let flags =
        "--collector.disable-defaults --collector.textfile --collector.textfile.directory=.";
    let _exporter = serve(
        &lab,
        format!("prometheus-node-exporter {flags} --web.listen-address=127.0.0.1:{exporter}"),
    );
    let _server = serve(
        &lab,
        format!(
            "prometheus --config.file=config.yml --storage.tsdb.path=data --web.listen-address=127.0.0.1:{server}"
        ),
    );

    let query = |expression: &str| get(server, &format!("/api/v1/query?query={expression}"));
    wait_until("the first scrapes", || {
        query("perfwhen_incidents_total").contains(r#""watch":"st\"all""#)
    });
    assert!(!get(server, "/api/v1/alerts").contains("firing"));
    lab.phases("fifo=90 name=worker spin=400").run().succeeds();
    wait_until("the alert", || {
        get(server, "/api/v1/alerts").contains(r#""state":"firing""#)
    });
    assert!(get(server, "/api/v1/alerts").contains("PerfwhenIncident"));

    wait_until("the incident's length", || {
        query("perfwhen_incident_duration_seconds_sum%3E0.05").contains("\"value\"")
    });
    assert!(get(exporter, "/metrics").contains("node_textfile_scrape_error 0"));
    assert_eq!(
        lab.file("st\"all.prom")
            .metadata()
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o644
    );
}

#[test]
fn the_units_command_works_with_only_the_units_capabilities() {
    let lab = root_lab!();
    testkit::require_programs!("setpriv", "unshare");
    let unit = shipped("perfwhen.service").replace("\\\n", "");
    let setting = |name: &str| {
        unit.lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix('='))
            .unwrap()
    };
    let names: Vec<_> = setting("AmbientCapabilities")
        .split(' ')
        .map(|name| format!("+{}", name["CAP_".len()..].to_lowercase()))
        .collect();
    let line = setting("ExecStart")
        .replace("/usr/local/bin/", "./")
        .replace("/var/lib/", "var/")
        .replace("/var/log/", "var/");
    drop(crate::common::unprivileged(lab.path(), ""));
    // The stall is another user's. systemd mounts tracefs at boot.
    let script = format!(
        "mountpoint -q /sys/kernel/tracing || mount -t tracefs none /sys/kernel/tracing; \
         mkdir -pm 777 var/perfwhen var/prometheus/node-exporter; \
         ./phases cpu=$CPU name=worker fifo=90 sleep=700 kernel=700 & \
         exec setpriv --reuid {nobody} --regid {nobody} --clear-groups --inh-caps -all,{caps} --ambient-caps -all,{caps} {line} --duration 2",
        nobody = testkit::NOBODY,
        caps = names.join(","),
    );
    let ran = lab.shell("unshare -m", &script).run().succeeds();
    assert_eq!(ran.stderr, "");
    let lines = crate::common::json_lines(&lab.wait_for("var/perfwhen/hits.json", "summary"));
    let incident = lines
        .iter()
        .find(|line| line["type"] == "incident" && line["tasks"][0]["comm"] == "worker")
        .unwrap();
    let names = crate::common::symbols(incident);
    assert!(
        names.contains(&"vfs_read") && names.contains(&"main"),
        "{incident}"
    );
    assert!(Path::new(incident["snapshot"].as_str().unwrap()).exists());
    assert_eq!(lines.last().unwrap()["evaluated"], "kernel");
}
