//! Real servers, each on a unix socket: silent while healthy, and explained when a stall is planted.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::thread::sleep;
use std::time::Duration;

use super::*;

fn copy_server(stage: &Stage, name: &str) {
    let servers = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs/servers");
    std::fs::copy(servers.join(name), stage.path().join(name)).unwrap();
}

fn serve(stage: &Stage, script: &str, socket: &str) -> Running {
    let server = stage.shell(script).start();
    wait_until("the server listens", || {
        UnixStream::connect(stage.path().join(socket)).is_ok()
    });
    server
}

fn get(stage: &Stage, path: &str) {
    let mut stream = UnixStream::connect(stage.path().join("socket")).unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())
        .unwrap();
    assert!(stream.read(&mut [0; 1000]).unwrap() > 0);
}

/// Requests, with pauses that are far longer than any stall's threshold.
fn traffic(stage: &Stage) {
    for request in 0..240 {
        get(stage, "/");
        sleep(Duration::from_millis(if request % 80 == 60 {
            200
        } else {
            2
        }));
    }
}

#[track_caller]
fn assert_silent(log: &[Value]) {
    assert!(alarms(log).is_empty(), "{}", brief(log));
}

/// Waits for a stall with this cause, whose victim is in `function`, and whose culprits pass `test`.
#[track_caller]
fn expect(watching: &Watching, cause: &str, function: &str, test: impl Fn(&[Value]) -> bool) {
    let fits = |stall: &Value| {
        stall["cause"] == cause
            && passes_through(stall, function)
            && test(stall["culprits"].as_array().unwrap())
    };
    for _ in 0..1000 {
        if of_type(&watching.so_far(), "stall").iter().any(fits) {
            return;
        }
        sleep(Duration::from_millis(10));
    }
    panic!("no {cause} in {function}:{}", brief(&watching.so_far()));
}

/// Watches an HTTP server through healthy traffic, and then through a request for `/slow`.
fn watch_http(stage: &Stage, server: &mut Running) -> Watching {
    traffic(stage);
    let watching = stage.watch(&format!("-p {}", server.pid()));
    traffic(stage);
    assert_silent(&watching.so_far());
    get(stage, "/slow");
    watching
}

#[test]
fn redis_with_a_long_command_and_under_a_load_that_never_lets_it_block() {
    require_stage!("redis-server", "redis-benchmark");
    let stage = Stage::new();
    let script = "exec redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes >/dev/null";
    let mut server = serve(&stage, script, "socket");
    let run = |script: &str| stage.shell(script).run().succeeds();
    run("redis-cli -s socket debug populate 1500000");
    let watching = stage.watch(&format!("-p {}", server.pid()));
    run(
        "for pipeline in 1 16; do redis-benchmark -s socket -t get -P $pipeline -n 60000 -q; sleep 0.3; done",
    );
    assert_silent(&watching.so_far());
    run("redis-cli -s socket keys 'x*y'; sleep 0.2; redis-cli -s socket debug sleep 0.1");
    expect(&watching, "own-work", "keysCommand", <[_]>::is_empty);
    expect(&watching, "sleep", "debugCommand", <[_]>::is_empty);
}

#[test]
fn postgresql_from_its_postmaster_with_a_lock_that_a_sleeping_session_holds() {
    require_stage!("pg_config", "setpriv");
    let stage = Stage::new();
    let preamble = "PATH=$(pg_config --bindir):$PATH; export PGHOST=$PWD PGUSER=test PGDATABASE=postgres; \
                    nobody='setpriv --reuid 65534 --regid 65534 --clear-groups'";
    let run = |script: &str| {
        stage
            .shell(&format!("{preamble}; {script}"))
            .run()
            .succeeds()
    };
    run("$nobody initdb -N -U test -D db");
    let script =
        format!("{preamble}; exec $nobody postgres -D db -k $PWD -h '' -c fsync=off 2>/dev/null");
    let mut server = serve(&stage, &script, ".s.PGSQL.5432");
    run("until pg_isready; do sleep 0.05; done; psql -c 'create table stock (item int)'");
    let watching = stage.watch(&format!("-p {}", server.pid()));
    run("for i in 1 2 3 4 5 6; do echo 'select * from stock;'; sleep 0.2; done | psql");
    assert_silent(&watching.so_far());

    // The victim is a new backend, whose first statement blocks.
    run(
        "psql -c 'begin; lock stock; select pg_sleep(0.8); commit' & \
         until psql -Atc \"select 1 from pg_stat_activity where wait_event = 'PgSleep'\" | grep -q 1; do :; done; \
         psql -c 'select * from stock'; wait",
    );
    expect(&watching, "lock", "LockAcquire", |culprits| {
        culprits
            .first()
            .is_some_and(|it| passes_through(it, "pg_sleep") && it["doing"] == "sleeping")
    });
    server.signal(Signal::INT);
    server.wait();
}

#[test]
fn nginx_with_a_log_whose_reader_sleeps() {
    require_stage!("nginx");
    let stage = Stage::new();
    copy_server(&stage, "nginx.conf");
    // The reader takes a nap whenever it finds the file `nap`.
    let script = "mkfifo access.fifo; while read -r line; do if [ -e nap ]; then rm nap; sleep 1; fi; done <access.fifo";
    let mut reader = stage.shell(script).start();
    wait_until("the pipe", || stage.path().join("access.fifo").exists());
    let mut server = serve(
        &stage,
        "exec nginx -p $PWD -c $PWD/nginx.conf -e stderr",
        "socket",
    );
    let watching = watch_http(&stage, &mut server);
    std::fs::write(stage.path().join("nap"), "").unwrap();
    (0..400).for_each(|_| get(&stage, &"/long".repeat(60)));
    let reader_pid = reader.pid();
    expect(
        &watching,
        "peer",
        "pipe_write",
        |culprits| matches!(culprits, [reader, nap] if reader["pid"] == reader_pid && nap["comm"] == "sleep"),
    );
    server.signal(Signal::TERM);
    server.wait();
}

#[test]
fn node_with_a_blocked_event_loop() {
    require_stage!("node");
    let stage = Stage::new();
    copy_server(&stage, "server.js");
    let mut server = serve(&stage, "exec node server.js", "socket");
    expect(
        &watch_http(&stage, &mut server),
        "own-work",
        "PBKDF2",
        <[_]>::is_empty,
    );
}

#[test]
fn go_with_a_long_handler() {
    require_stage!("go");
    let stage = Stage::new();
    copy_server(&stage, "server.go");
    stage.shell("go build -o server server.go").run().succeeds();
    let mut server = serve(&stage, "exec ./server", "socket");
    expect(
        &watch_http(&stage, &mut server),
        "own-work",
        "main.rebuildIndex",
        <[_]>::is_empty,
    );
}

#[test]
fn rust_with_the_standard_librarys_locks() {
    require_stage!("rustc");
    let stage = Stage::new();
    copy_server(&stage, "server.rs");
    stage.shell("rustc -O server.rs").run().succeeds();
    let mut server = serve(&stage, "exec ./server", "socket");
    expect(
        &watch_http(&stage, &mut server),
        "lock",
        "look_up",
        |culprits| {
            culprits
                .first()
                .is_some_and(|it| it["comm"] == "compactor" && passes_through(it, "compact_table"))
        },
    );
}

#[test]
fn a_jvms_pool_with_a_monitor_and_with_a_collection() {
    require_stage!("java", "javac");
    let stage = Stage::new();
    copy_server(&stage, "Pool.java");
    stage.shell("javac Pool.java").run().succeeds();
    let mut java = stage.shell("exec java -XX:+UseG1GC -cp . Pool >out");
    let mut server = java.stdin(std::process::Stdio::piped()).start();
    wait_until("the pool runs", || stage.read("out").contains("ready"));
    sleep(Duration::from_secs(1));
    let watching = stage.watch(&format!("-p {}", server.pid()));
    sleep(Duration::from_millis(1500));
    assert_silent(&watching.so_far());

    let mut plant =
        |what: &str| writeln!(server.child().stdin.as_mut().unwrap(), "{what}").unwrap();
    // One of them may fall into a pause of the traffic.
    for _ in 0..2 {
        plant("lock");
        sleep(Duration::from_millis(300));
    }
    expect(&watching, "lock", "ObjectMonitor", |culprits| {
        culprits.iter().any(|it| it["comm"] == "compactor")
    });
    plant("collect");
    expect(&watching, "peer", "JVM_GC", |culprits| {
        culprits.first().is_some_and(|it| it["comm"] == "VM Thread")
    });
}
