//! `penstock bench`, against the brokers that it starts and against a mock that misbehaves.

#[path = "bench/compare.rs"]
mod compare;
#[path = "bench/mock.rs"]
mod mock;
#[path = "bench/several.rs"]
mod several;
#[path = "bench/sweep.rs"]
mod sweep;
#[path = "bench/workloads.rs"]
mod workloads;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use mock::{Fault, Mock};
use penstock_harness::testing::{Run, eventually, is_running, stat};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

/// One hundred records, each in a request of its own.
const HUNDRED: &str = "--rate 200 --duration 500ms --warmup 0s --batch-records 1";
const ENDLESS: &str = "--acks 1 --rate 50 --duration 10m";

/// The lab, running in a folder of its own.
struct Bench {
    run: Run,
}

struct Finished {
    success: bool,
    stdout: String,
    stderr: String,
    json: Value,
    /// What is left in the folder that it ran in.
    litter: Vec<PathBuf>,
    /// The text files in `..`, by name.
    saved: BTreeMap<String, String>,
}

impl Bench {
    fn start(options: &str) -> Bench {
        match options.contains("--json") {
            true => Bench::command(&format!("run {options}")),
            false => Bench::command(&format!("run {options} --json ../results.json")),
        }
    }

    /// Any subcommand. Its results are found if they are saved in `..`.
    fn command(words: &str) -> Bench {
        let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
        command.arg("bench").args(words.split_whitespace());
        command.env_remove("KAFKA_HOME");
        let run = Run::start(&mut command);
        Bench { run }
    }

    fn against(mock: &Mock, options: &str) -> Bench {
        Bench::start(&format!("--bootstrap {} {options}", mock.address()))
    }

    fn output(&self, name: &str) -> String {
        self.run.output(name)
    }

    fn signal(&self, signal: Signal) {
        self.run.signal(signal);
    }

    /// The process ids of the brokers that it started, once they are under load.
    fn brokers(&self) -> Vec<i32> {
        eventually("the load", || {
            self.output("stderr").contains("measuring").then_some(())
        });
        let lab = self.run.id().to_string();
        let entries = fs::read_dir("/proc").unwrap().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| stat(pid).is_some_and(|fields| fields[1] == lab))
            .collect()
    }

    fn finish(mut self) -> Finished {
        let status = self.run.wait();
        let (stdout, stderr) = (self.output("stdout"), self.output("stderr"));
        let entries = fs::read_dir(self.run.home()).unwrap().flatten();
        let names = entries.map(|entry| entry.file_name().into_string().unwrap());
        Finished {
            saved: names
                .map(|name| (name.clone(), self.output(&name)))
                .collect(),
            success: status.success(),
            stdout,
            stderr,
            json: serde_json::from_str(&self.output("results.json")).unwrap_or_default(),
            litter: self.run.litter(),
        }
    }
}

impl Finished {
    /// A number from the first result, by its path.
    fn number(&self, path: &str) -> f64 {
        let found = self.json.pointer(&format!("/results/0/{path}"));
        found
            .and_then(Value::as_f64)
            .unwrap_or_else(|| panic!("no {path} in {}", self.json))
    }

    /// Keeps its JSON in a file, for another command to read.
    fn keep(&self, folder: &TempDir, name: &str) -> String {
        let path = folder.path().join(name);
        fs::write(&path, self.json.to_string()).unwrap();
        path.display().to_string()
    }

    #[track_caller]
    fn assert_failed_with(&self, cause: &str) {
        assert!(!self.success);
        assert!(
            self.stderr.contains(cause),
            "no {cause:?} in {}",
            self.stderr
        );
    }
}

#[track_caller]
fn assert_deleted_exactly_its_topics(mock: &Mock, count: usize) {
    let state = mock.state();
    let created: Vec<_> = state
        .created
        .iter()
        .map(|topic| topic.name.clone())
        .collect();
    assert_eq!(created.len(), count);
    assert_eq!(state.deleted, created);
}

#[test]
fn own_broker_gives_a_row_per_ack_level_and_is_cleared_away() {
    let run = Bench::start(&format!("{HUNDRED} --override io.backend=io_uring")).finish();
    assert!(run.success);
    assert_eq!(run.litter, Vec::<PathBuf>::new());
    let mut table = run
        .stdout
        .lines()
        .skip_while(|line| !line.contains("offered/s"));
    let titles = table.next().unwrap();
    assert!(
        ["achieved/s", "ack p50", "e2e p50", "errors"]
            .iter()
            .all(|t| titles.contains(t))
    );
    assert_eq!(run.json["target"]["io_backend"], "io_uring");
    let file_system = run.json["target"]["file_system"].as_str().unwrap();
    assert!(
        run.stdout
            .contains(&format!("({file_system}), I/O back end io_uring"))
    );
    let results = run.json["results"].as_array().unwrap();
    assert_eq!(results.len(), 3);
    for (result, acks) in results.iter().zip(["0", "1", "all"]) {
        assert_eq!(table.next().unwrap().split(' ').next(), Some(acks));
        assert_eq!(result["acks"], acks);
        assert!(result["records_per_s"].is_f64());
        assert_eq!(
            [&result["errors"], &result["lost"], &result["read_back"]],
            [0, 0, 100]
        );
        assert!(result["broker"]["resident_bytes"].as_u64().unwrap() > 1 << 20);
        assert_eq!(result["ack_latency_us"].is_null(), acks == "0");
        for latency in [&result["ack_latency_us"], &result["e2e_latency_us"]] {
            let points = ["p50", "p99", "p999", "max"].map(|point| latency[point].as_u64());
            assert!(latency.is_null() || (points[0] > Some(0) && points.is_sorted()));
        }
        assert!(result["e2e_latency_us"].is_object());
        assert_eq!(result["stages_us"].is_null(), acks == "0");
        if let Some(stages) = result["stages_us"]["all"].as_object() {
            let total: f64 = stages.values().map(|it| it.as_f64().unwrap()).sum();
            assert!(total <= result["ack_latency_us"]["max"].as_f64().unwrap());
            assert!(stages["sync"].as_f64() > Some(0.0) && stages["replication"] == 0.0);
        }
    }
    assert_eq!(run.stdout.matches("slowest 1%").count(), 2);
}

#[test]
fn own_broker_takes_settings_but_not_addresses_or_folders_from_its_config() {
    let elsewhere = tempfile::tempdir().unwrap();
    let (config, data) = (
        elsewhere.path().join("config"),
        elsewhere.path().join("data"),
    );
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let taken = taken.local_addr().unwrap();
    let lines = format!(
        "node.id=2\nprocess.roles=broker\nio.backend=epoll\nlog.dirs={}\n\
         listeners=INSIDE://{taken}\nadvertised.listeners=INSIDE://{taken}\n\
         inter.broker.listener.name=INSIDE\ncontroller.listener.names=QUORUM\n\
         listener.security.protocol.map=INSIDE:PLAINTEXT,QUORUM:PLAINTEXT\n\
         controller.quorum.voters=1@{taken}\n",
        data.display()
    );
    fs::write(&config, lines).unwrap();
    let options = format!(
        "{HUNDRED} --acks 1 --flush-messages 7 --config {}",
        config.display()
    );
    let run = Bench::start(&options).finish();
    assert!(run.success);
    assert_eq!(run.json["target"]["io_backend"], "epoll");
    assert_eq!(run.json["results"][0]["durability"]["flush.messages"], "7");
    assert!(!data.exists());
}

#[test]
fn own_broker_in_memory_is_warned_of() {
    let memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let options = format!("{HUNDRED} --acks 1 --override log.dir.reserved.bytes=0");
    let run = Bench::start(&format!("{options} --dir {}", memory.path().display())).finish();
    assert!(run.success);
    assert!(run.stderr.contains("tmpfs, where fsync is free"));
    assert_eq!(fs::read_dir(memory.path()).unwrap().count(), 0);
}

#[test]
fn own_broker_that_cannot_start_is_quoted() {
    let run = Bench::start("--override num.partitions=several").finish();
    run.assert_failed_with("did not start");
    run.assert_failed_with("num.partitions");
    assert_eq!(run.litter, Vec::<PathBuf>::new());
}

#[test]
fn own_broker_and_its_folder_go_on_ctrl_c() {
    let bench = Bench::start(ENDLESS);
    let broker = bench.brokers()[0];
    bench.signal(Signal::INT);
    let run = bench.finish();
    run.assert_failed_with("interrupted");
    assert!(!is_running(broker));
    assert_eq!(run.litter, Vec::<PathBuf>::new());
}

#[test]
fn own_broker_does_not_outlive_a_killed_lab() {
    let bench = Bench::start(ENDLESS);
    let broker = bench.brokers()[0];
    assert!(is_running(broker));
    bench.signal(Signal::KILL);
    eventually("the broker to end", || (!is_running(broker)).then_some(()));
}

#[test]
fn own_broker_dying_fails_the_run() {
    let bench = Bench::start(ENDLESS);
    kill_process(Pid::from_raw(bench.brokers()[0]).unwrap(), Signal::KILL).unwrap();
    let run = bench.finish();
    run.assert_failed_with("SIGKILL");
    assert_eq!(run.litter, Vec::<PathBuf>::new());
}

#[test]
fn records_reach_their_leaders_and_only_the_labs_topics_are_deleted() {
    let mock = Mock::start(Fault::None);
    let shape = "--keys 50 --partitions 5 --producers 3 --consumers 3 --threads 2 --linger 50ms";
    let options = format!("--rate 400 --duration 500ms --warmup 250ms {shape} --flush-ms 9");
    let run = Bench::against(&mock, &options).finish();
    assert!(run.success);
    for result in run.json["results"].as_array().unwrap() {
        assert_eq!(
            [&result["sent"], &result["read_back"], &result["errors"]],
            [300, 300, 0]
        );
        assert!(result["broker"].is_null());
    }
    assert_deleted_exactly_its_topics(&mock, 3);
    let state = mock.state();
    assert_eq!(state.records, 900);
    assert!(
        state.batches < state.records,
        "lingering records share batches"
    );
    let topic = &state.created[0];
    assert_eq!((topic.num_partitions, topic.replication_factor), (5, 2));
    for (key, value) in [
        ("flush.ms", "9"),
        ("retention.ms", "-1"),
        ("retention.bytes", "-1"),
    ] {
        let config = topic
            .configs
            .iter()
            .find(|config| config.name.as_str() == key);
        assert_eq!(config.unwrap().value.as_deref(), Some(value));
    }
}

#[test]
fn ctrl_c_deletes_the_topic() {
    let mock = Mock::start(Fault::None);
    let bench = Bench::against(&mock, ENDLESS);
    eventually("a record", || (mock.state().records > 0).then_some(()));
    bench.signal(Signal::INT);
    bench.finish().assert_failed_with("interrupted");
    assert_deleted_exactly_its_topics(&mock, 1);
}

#[test]
fn the_top_rate_is_followed_by_latency_at_a_share_of_it() {
    let mock = Mock::start(Fault::None);
    let options = "--acks 1 --duration 2s --warmup 0s --record-size 16 --latency-at 25";
    let options = format!("{options} --broker-pid {}", std::process::id());
    let run = Bench::against(&mock, &options).finish();
    assert!(run.success);
    assert!(run.stdout.contains("top/s") && run.stdout.contains("at 25% of the top rate"));
    let quarter = run.number("records_per_s") / 4.0;
    assert!((run.number("paced/offered_per_s") - quarter).abs() <= 1.0);
    let records = run.number("records_per_s") * run.number("measured_s");
    let from_cost = run.number("broker/records_per_cpu_s") * run.number("broker/cpu_s");
    assert!((records - from_cost).abs() < 1.0);
    assert_eq!(run.number("read_back"), mock.state().records as f64);
    assert_deleted_exactly_its_topics(&mock, 2);
}

#[test]
fn the_disk_limit_ends_a_pass_and_loses_nothing() {
    let mock = Mock::start(Fault::None);
    let options =
        "--acks 0,1 --duration 10m --warmup 10m --latency-at 0 --consumers 0 --replicas 1";
    let run = Bench::against(&mock, &format!("{options} --max-disk 8MiB")).finish();
    assert!(run.success);
    assert!(run.stderr.contains("on reaching --max-disk"));
    for result in run.json["results"].as_array().unwrap() {
        assert!((8000..=8192).contains(&result["sent"].as_u64().unwrap()));
        assert_eq!(result["read_back"], result["sent"]);
        assert!(result["e2e_latency_us"].is_null());
    }
}

#[test]
fn a_lost_record_fails_the_run_with_or_without_consumers() {
    for consumers in [0, 1] {
        let mock = Mock::start(Fault::Lose);
        let options = format!("{HUNDRED} --acks all --consumers {consumers} --timeout 5s");
        let run = Bench::against(&mock, &options).finish();
        run.assert_failed_with("1 acknowledged records were lost");
        assert_eq!(
            (run.number("acknowledged"), run.number("lost")),
            (100.0, 1.0)
        );
    }
}

#[test]
fn a_record_dropped_without_an_acknowledgement_is_an_error_but_no_loss() {
    for (fault, acks, cause) in [
        (Fault::Lose, 0, "never arrived"),
        (Fault::Refuse, 1, "NotEnoughReplicas"),
    ] {
        let options = format!("{HUNDRED} --acks {acks} --timeout 5s");
        let run = Bench::against(&Mock::start(fault), &options).finish();
        assert!(run.success);
        assert!(run.stderr.contains(&format!("1 records failed: {cause}")));
        assert_eq!(
            ["errors", "lost", "read_back"].map(|n| run.number(n)),
            [1.0, 0.0, 99.0]
        );
    }
}

#[test]
fn a_duplicate_or_a_damaged_batch_fails_the_run() {
    for (fault, cause) in [
        (Fault::Duplicate, "1 were duplicated"),
        (Fault::Damage, "damaged batch"),
    ] {
        let mock = Mock::start(fault);
        let run = Bench::against(&mock, &format!("{HUNDRED} --acks 1")).finish();
        run.assert_failed_with(cause);
        assert_deleted_exactly_its_topics(&mock, 1);
    }
}

/// The freeze outlasts the window, so these bounds hold however slow the machine is. A generator
/// that timed from the send would see one slow record, and a fast median.
#[test]
fn a_freeze_shows_in_every_record_that_was_due_meanwhile() {
    for (freeze_ms, all_sent) in [(1000, true), (3000, false)] {
        let mock = Mock::start(Fault::Freeze(Duration::from_millis(freeze_ms)));
        let options = format!("{HUNDRED} --acks 1 --producers 1 --in-flight 1");
        let run = Bench::against(&mock, &options).finish();
        assert!(run.success);
        for median in ["ack_latency_us/p50", "e2e_latency_us/p50"] {
            assert!(run.number(median) >= (freeze_ms - 500) as f64 * 1000.0);
        }
        assert_eq!(run.number("sent") + run.number("paced/unsent"), 100.0);
        assert!(all_sent || run.number("paced/unsent") >= 90.0);
        assert_eq!(run.json["results"][0]["paced"]["rate_met"], false);
        assert!(run.stdout.contains("(not met)") && run.stderr.contains("rate was not met"));
    }
}

#[test]
fn a_silent_broker_is_an_error_rather_than_a_loss() {
    let mock = Mock::start(Fault::Freeze(Duration::from_secs(5)));
    let run = Bench::against(&mock, &format!("{HUNDRED} --acks 1 --timeout 1s")).finish();
    run.assert_failed_with("made no progress for 1s");
    assert_deleted_exactly_its_topics(&mock, 1);
}

#[test]
fn bad_options_are_named_before_anything_starts() {
    let mock = Mock::start(Fault::None);
    let running = |options| format!("--bootstrap {} {options}", mock.address());
    for (options, cause) in [
        ("--acks 2", "0, 1 or all"),
        ("--rate 0", "--rate must be from 1"),
        ("--rate 5 --latency-at 10", "cannot be used with"),
        ("--duration 10", "unit"),
        ("--duration 0s", "--duration must be from 100ms"),
        ("--record-size 8", "--record-size must be from 16"),
        ("--record-size 1MiB --batch-records 100", "more than 64 MiB"),
        ("--producers 0", "--producers must be from 1"),
        ("--partitions 2 --consumers 3", "more than --partitions"),
        ("--flush-messages 0", "or `never`"),
        ("--flush-ms 1 --topic-config flush.ms=2", "given twice"),
        ("--topic-config retention.ms=1", "cannot be changed"),
        ("--bootstrap nowhere", "HOST:PORT"),
        ("--broker-pid 1", "--bootstrap"),
        ("--override shards", "KEY=VALUE"),
        ("--override log.dirs=mine", "cannot set log.dirs"),
        ("--brokers 0", "--brokers must be from 1"),
        ("--brokers 2 --replicas 3", "more than --brokers 2"),
        (&running("--brokers 3"), "cannot be used with"),
        ("--config absent", "cannot read absent"),
        ("--dir ../stdout/data", "cannot use --dir"),
        ("--dir ../one,two", "without commas"),
        ("--json absent/out", "cannot write absent/out"),
        (&running("--dir here"), "cannot be used with"),
        (&running("--broker-pid 4000000000"), "process 4000000000"),
    ] {
        let run = Bench::start(options).finish();
        run.assert_failed_with(cause);
        assert!(run.stdout.is_empty() && run.json.is_null(), "{options}");
        assert_eq!(run.litter, [] as [&Path; 0], "{options}");
    }
    assert_deleted_exactly_its_topics(&mock, 0);
}
