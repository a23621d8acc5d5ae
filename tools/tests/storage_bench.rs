//! `penstock bench disk` and `penstock bench engine`.

use std::path::PathBuf;
use std::process::Command;
use std::thread;

use penstock_harness::testing::{Run, eventually};
use rustix::process::Signal;
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};
use serde_json::{Value, json};

/// Bounded by bytes, so that its counts are exact: 1 MiB holds 103 batches of 10,151 bytes.
const BY_BYTES: &str = "--record-size 1000 --batch-records 10 --max-disk 1MiB --duration 1h";
const RECORDS: u64 = 1030;
/// Slow enough to be far from its limits when a test steps in.
const ENDLESS: &str =
    "--back-ends compio --partitions 1 --in-flight 1 --record-size 100 --duration 1h";

/// The command, running in a folder of its own.
struct Bench {
    run: Run,
}

struct Finished {
    success: bool,
    stdout: String,
    stderr: String,
    json: Value,
}

impl Bench {
    fn start(arguments: &str) -> Bench {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.arg("bench").args(arguments.split_whitespace());
        if !arguments.contains("--json") {
            command.args(["--json", "../json"]);
        }
        let run = Run::start(&mut command);
        Bench { run }
    }

    /// The temporary file or folder that it is writing.
    fn scratch(&self) -> Option<PathBuf> {
        self.run.litter().into_iter().next()
    }

    fn signal(&self, signal: Signal) {
        self.run.signal(signal);
    }

    /// However it ends, it must leave nothing behind.
    fn finish(mut self) -> Finished {
        let status = self.run.wait();
        let output = |name| self.run.output(name);
        let (stdout, stderr) = (output("stdout"), output("stderr"));
        assert_eq!(self.scratch(), None);
        Finished {
            success: status.success(),
            stdout,
            stderr,
            json: serde_json::from_str(&output("json")).unwrap_or_default(),
        }
    }
}

impl Finished {
    fn rows(&self) -> &[Value] {
        self.json["results"].as_array().unwrap()
    }

    fn assert_failed(&self, cause: &str) {
        assert!(!self.success && self.stderr.contains(cause), "{cause}");
        assert_eq!((self.stdout.as_str(), &self.json), ("", &Value::Null));
    }
}

fn succeed(arguments: &str) -> Finished {
    let finished = Bench::start(arguments).finish();
    assert!(finished.success);
    finished
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn assert_close(found: &Value, expected: f64) {
    assert!(
        (number(found) / expected - 1.0).abs() < 1e-9,
        "{found}, {expected}"
    );
}

/// Each back end, and whether this build has it.
const BACK_ENDS: [(&str, bool); 4] = [
    ("compio", true),
    ("compio-epoll", true),
    ("tokio-uring", cfg!(feature = "tokio-uring")),
    ("glommio", cfg!(feature = "glommio")),
];

#[test]
fn disk_reports_rates_that_follow_from_what_it_wrote() {
    let found = succeed("disk --duration 50ms --max-disk 2MiB");
    let json = &found.json;
    assert_eq!(
        [&json["version"], &json["kind"]],
        [&json!(1), &json!("disk")]
    );
    let file_system = json["file_system"].as_str().unwrap();
    assert!(found.stdout.contains(&format!("cwd ({file_system})")));
    for name in ["sequential_buffered", "sequential_direct"] {
        let (large, bytes) = (&json[name], number(&json[name]["bytes"]));
        assert!([1.0, 2.0].contains(&(bytes / f64::from(1 << 20))));
        assert_close(&large["bytes_per_s"], bytes / number(&large["measured_s"]));
    }
    for name in ["durable_growing", "durable_zeroed"] {
        let (small, seconds) = (&json[name], number(&json[name]["measured_s"]));
        assert_close(&small["writes_per_s"], number(&small["writes"]) / seconds);
        let [p50, max] = ["p50", "max"].map(|key| number(&small["latency_us"][key]));
        assert!(0.0 < p50 && p50 <= max && max <= 1.01e6 * seconds + 1.0);
    }
}

#[test]
fn a_folder_in_memory_is_named_and_warned_of() {
    let folder = tempfile::tempdir_in("/dev/shm").unwrap();
    for command in ["disk", "engine"] {
        let dir = folder.path().display();
        let found = succeed(&format!(
            "{command} --dir {dir} --duration 10ms --max-disk 1MiB"
        ));
        assert_eq!(found.json["file_system"], "tmpfs");
        assert!(found.stderr.contains("is on tmpfs, where fsync is free"));
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
fn every_back_end_writes_the_same_records_with_the_journal_and_without() {
    let found = succeed(&format!("engine {BY_BYTES} --partitions 8 --in-flight 1"));
    let mut rows = found.rows().iter();
    for (name, is_built_in) in BACK_ENDS {
        let advice =
            format!("{name} is not built in: build with `cargo build --release --features {name}`");
        assert_eq!(found.stderr.contains(&advice), !is_built_in);
        if !is_built_in {
            let named = Bench::start(&format!("engine --back-ends compio,{name}"));
            named.finish().assert_failed(&advice);
            continue;
        }
        for journal in [true, false] {
            let row = rows.next().unwrap();
            assert!(
                row["back_end"] == name && row["journal"] == journal,
                "{row}"
            );
            assert!(
                row["records"] == RECORDS && row["verified"] == RECORDS,
                "{row}"
            );
            assert_eq!(row["hit_disk_limit"], true);
            let (records, seconds) = (RECORDS as f64, number(&row["measured_s"]));
            assert_close(&row["records_per_s"], records / seconds);
            assert_close(&row["bytes_per_s"], 1000.0 * records / seconds);
            assert_close(
                &row["cpu_us_per_record"],
                1e6 * number(&row["cpu_s"]) / records,
            );
            assert!(number(&row["hold_latency_us"]["p50"]) > 0.0);
            assert!(journal || (row["journal_writes"] == 0 && row["syncs"] == RECORDS / 10));
        }
    }
    assert_eq!(rows.next(), None);
}

#[test]
fn the_journal_takes_small_appends_on_every_back_end() {
    // The journal's file is made in the background, so a very short run may end without it.
    let is_used = |mebibytes| {
        let found = succeed(&format!(
            "engine --journal on --max-disk {mebibytes}MiB --duration 1h"
        ));
        found.rows().iter().all(|row| row["journal_writes"] != 0)
    };
    assert!([1, 8, 64].into_iter().any(is_used));
}

#[test]
fn the_flush_policy_decides_the_syncs() {
    let syncs = |policy| {
        let shape = "--back-ends compio --journal off --partitions 1 --in-flight 1";
        let found = succeed(&format!("engine {BY_BYTES} {shape} {policy}"));
        assert_eq!(found.rows()[0]["verified"], RECORDS);
        found.rows()[0]["syncs"].as_u64().unwrap()
    };
    assert_eq!(syncs("--flush-ms 0"), 103);
    assert_eq!(syncs("--flush-messages 100"), 10);
    assert_eq!(syncs("--flush-messages never"), 0);
    assert_eq!(syncs("--flush-ms 3600000"), 0);
}

#[test]
fn a_run_ends_at_its_duration() {
    let found = succeed("engine --back-ends compio --journal off --duration 20ms");
    let row = &found.rows()[0];
    assert!(row["hit_disk_limit"] == false && number(&row["measured_s"]) >= 0.02);
    assert_eq!(row["verified"], row["records"]);
}

#[test]
fn an_interrupt_ends_either_command_and_leaves_nothing() {
    let engine = Bench::start(&format!("engine {ENDLESS}"));
    let segment = || {
        engine
            .scratch()
            .map(|at| at.join(format!("bench-0/{:020}.log", 0)))
    };
    eventually("appends", || {
        segment()?.metadata().ok().filter(|it| it.len() > 0)
    });
    engine.signal(Signal::INT);
    engine.finish().assert_failed("interrupted");

    let disk = Bench::start("disk --duration 1h");
    eventually("a file", || disk.scratch());
    disk.signal(Signal::TERM);
    disk.finish().assert_failed("interrupted");
}

#[test]
fn without_io_uring_only_epoll_is_measured() {
    // The filter holds for this thread and its children alone.
    let blocked = || {
        let filter = SeccompFilter::new(
            [(libc::SYS_io_uring_setup, Vec::new())].into(),
            SeccompAction::Allow,
            SeccompAction::Errno(libc::EPERM as u32),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        seccompiler::apply_filter(&BpfProgram::try_from(filter.unwrap()).unwrap()).unwrap();
        let cause = "cannot use io_uring, which compio needs: Operation not permitted";
        let found = succeed(&format!("engine {BY_BYTES} --journal on"));
        assert!(found.rows().len() == 1 && found.rows()[0]["back_end"] == "compio-epoll");
        assert!(found.stderr.contains(cause));
        Bench::start("engine --back-ends compio")
            .finish()
            .assert_failed(cause);
    };
    thread::spawn(blocked).join().unwrap();
}

#[test]
fn bad_options_are_refused_by_name() {
    for (arguments, cause) in [
        ("disk --dir missing", "missing: No such file"),
        ("disk --dir ../stdout", "../stdout: Not a directory"),
        ("disk --duration 0s", "--duration must be from"),
        ("disk --max-disk 1KiB", "--max-disk must be from"),
        ("disk --json missing/json", "cannot write missing/json"),
        ("engine --dir missing", "missing: No such file"),
        ("engine --dir ../stdout", "../stdout: Not a directory"),
        ("engine --json missing/json", "cannot write missing/json"),
        ("engine --back-ends monoio", "one of compio, compio-epoll,"),
        ("engine --journal maybe", "possible values: on, off"),
        ("engine --partitions 0", "--partitions must be from"),
        ("engine --in-flight 0", "--in-flight must be from"),
        ("engine --record-size 0", "--record-size must be from"),
        ("engine --batch-records 0", "--batch-records must be from"),
        ("engine --flush-messages 0", "a number from 1 up"),
        (
            "engine --batch-records 17 --record-size 1MiB",
            "more than 16 MiB",
        ),
        (
            "engine --partitions 999 --max-disk 1MiB",
            "the batches in flight come to",
        ),
    ] {
        Bench::start(arguments).finish().assert_failed(cause);
    }
}
