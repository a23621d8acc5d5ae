//! `penstock bench sweep`, and `penstock bench report` on what it saves.

use std::sync::atomic::AtomicBool;
use std::time::Duration;
use std::{fs, thread};

use penstock_bench::{Cluster, Launch};
use penstock_harness::testing::{eventually, is_running, skip_for_lack_of_root, stat};
use rustix::process::{Pid, Signal, kill_process};
use rustix::thread::{CpuSet, sched_getaffinity};
use serde_json::{Value, json};

use crate::mock::{Fault, Mock};
use crate::{Bench, Finished, assert_deleted_exactly_its_topics};

/// One hundred records a run, each in a request of its own.
const BRIEF: &str = "--rate 200 --duration 500ms --warmup 0s --batch-records 1";

fn start(options: &str) -> Bench {
    Bench::command(&format!("sweep {options} --out .."))
}

fn against(mock: &Mock, options: &str) -> Finished {
    start(&format!("--bootstrap {} {BRIEF} {options}", mock.address())).finish()
}

fn rows(run: &Finished) -> &[Value] {
    run.json["rows"].as_array().unwrap()
}

#[test]
fn a_scenario_and_options_are_crossed_and_saved_in_every_form() {
    let folder = tempfile::tempdir().unwrap();
    let scenario = folder.path().join("scenario");
    fs::write(
        &scenario,
        "flush.messages = 1, never\nnum.shards = 1, 2\nrepeats = 9\n",
    )
    .unwrap();
    let run = start(&format!("{} {BRIEF} --repeats 2", scenario.display())).finish();
    assert!(run.success && run.litter.is_empty());
    assert!(run.stderr.contains("8 of 8, about "));
    assert_eq!(rows(&run).len(), 4);
    for (index, row) in rows(&run).iter().enumerate() {
        assert_eq!(
            row["setting"]["broker"]["num.shards"],
            ["1", "2"][index / 2]
        );
        assert_eq!(row["runs"].as_array().unwrap().len(), 2);
        let loss = ["nothing", "all that is not written back"][index % 2];
        assert_eq!(
            row["can_lose"],
            json!({"power_cut": loss, "broker_lost": "everything"})
        );
        let figure = |name: &str, end: &str| row["summary"][name][end].as_f64().unwrap();
        assert!(
            ["min", "median", "max"]
                .map(|end| figure("ack_p99_ms", end))
                .is_sorted()
        );
        assert!(figure("resident_mib", "min") > 1.0 && figure("broker_cpu_percent", "max") > 0.0);
        assert_eq!(figure("syncs_per_s", "max") > 0.0, index % 2 == 0);
    }
    assert!(
        run.json["origin"]["command"]
            .as_str()
            .unwrap()
            .contains("bench sweep")
    );
    assert!(run.json["origin"]["machine"]["cores"].as_u64() > Some(0));
    assert!(run.stdout.contains("num.shards=2 flush.messages=never"));
    let widths = run.saved["results.csv"]
        .lines()
        .map(|line| line.split(',').count());
    assert_eq!(Vec::from_iter(widths), [14 + 3 * 16; 5]);
    assert_eq!(
        run.saved["latency.hlog"].matches("\nTag=row4.ack,").count(),
        2
    );
    assert_eq!(run.saved["report.html"].matches("<polyline").count(), 4 * 4);
}

#[test]
fn a_power_cut_counts_what_each_policy_really_loses() {
    let lists = "--replicas 3 --flush-messages 1,never --repeats 1";
    let run = start(&format!(
        "--power-cut {lists} --rate 200 --duration 2s --warmup 0s"
    ))
    .finish();
    if run.stderr.contains("error: a power cut needs root") {
        return skip_for_lack_of_root(&run.stderr);
    }
    assert!(run.success && run.litter.is_empty(), "{}", run.stderr);
    let [synced, lazy] = [0, 1].map(|row| &rows(&run)[row]["runs"][0]);
    assert!(synced["power_cut_acknowledged"].as_f64() > Some(0.0));
    assert_eq!(synced["power_cut_lost"], 0.0);
    assert!(lazy["power_cut_lost"].as_f64() > Some(0.0));
    assert!(run.stdout.contains("really lost"));
    assert!(run.saved["results.csv"].contains(",power_cut_lost_max,"));
    let (_, chart) = run.saved["report.html"]
        .split_once("Latency against loss")
        .unwrap();
    assert_eq!(
        chart
            .split("<h2>")
            .next()
            .unwrap()
            .matches("<circle")
            .count(),
        2
    );
}

#[test]
fn the_power_of_a_running_broker_is_never_cut() {
    let (mock, folder) = (Mock::start(Fault::None), tempfile::tempdir().unwrap());
    let scenario = folder.path().join("scenario");
    fs::write(&scenario, "power-cut = True\n").unwrap();
    let run = against(&mock, scenario.to_str().unwrap());
    run.assert_failed_with("only to brokers that the lab starts");
}

#[test]
fn ctrl_c_keeps_the_runs_that_finished() {
    let bench = start(&format!("{BRIEF} --repeats 1000"));
    eventually("a saved run", || {
        bench
            .output("results.json")
            .contains("ack_p99_ms")
            .then_some(())
    });
    bench.signal(Signal::INT);
    let run = bench.finish();
    run.assert_failed_with("interrupted");
    assert!(run.litter.is_empty() && run.stdout.contains("records/sync"));
    assert_eq!(
        (rows(&run).len(), &run.json["failures"]),
        (1, &json!(["interrupted"]))
    );
}

#[test]
fn the_time_limit_leaves_out_the_last_runs_and_says_so() {
    let run = against(&Mock::start(Fault::None), "--repeats 5 --time-limit 1ms");
    assert!(run.success && run.stdout.contains("left out the last 4 of 5 runs"));
}

/// If the broker answers nothing for the freeze's length, the record that was due `n` intervals
/// into it waits for all but those. A generator that timed from the send would show one such record.
#[test]
fn a_frozen_broker_shows_in_the_percentiles_of_every_record_that_was_due_meanwhile() {
    const FREEZE_MS: f64 = 1500.0;
    const INTERVAL_MS: f64 = 5.0;
    const RECORDS: f64 = 1200.0;
    let bench =
        start("--rate 200 --duration 6s --warmup 0s --repeats 1 --batch-records 1 --producers 1");
    let broker = bench.brokers()[0];
    kill_process(Pid::from_raw(broker).unwrap(), Signal::STOP).unwrap();
    let is_stopped = |thread: fs::DirEntry| {
        let id = thread.file_name().to_str().unwrap().parse().unwrap();
        stat(id).is_none_or(|fields| fields[0] == "T")
    };
    eventually("the freeze", || {
        fs::read_dir(format!("/proc/{broker}/task"))
            .unwrap()
            .flatten()
            .all(is_stopped)
            .then_some(())
    });
    thread::sleep(Duration::from_millis(FREEZE_MS as u64));
    kill_process(Pid::from_raw(broker).unwrap(), Signal::CONT).unwrap();
    let run = bench.finish();
    assert!(run.success && !is_running(broker));
    let curve: Vec<(f64, f64)> = serde_json::from_value(rows(&run)[0]["curve"].clone()).unwrap();
    assert!(curve.len() > 20);
    for (percentile, ms) in curve {
        let slower = RECORDS * (1.0 - percentile / 100.0);
        let least_ms = FREEZE_MS - (slower + 3.0) * INTERVAL_MS;
        assert!(
            ms >= least_ms,
            "p{percentile} is {ms} ms, and not {least_ms} ms or more"
        );
    }
    let moments = rows(&run)[0]["timeline"].as_array().unwrap();
    assert!(
        moments
            .iter()
            .any(|moment| moment["max_latency_us"].as_u64() > Some(1_400_000))
    );
}

#[test]
fn the_recommendation_is_the_safest_setting_and_its_lines_start_a_broker() {
    let lists = "--replicas 1 --acks 1 --flush-messages never,7,900 --flush-ms 60000";
    let run = start(&format!(
        "{lists} --rate 1 --duration 1s --warmup 0s --repeats 1 --p99 1h --linger 1s"
    ))
    .finish();
    assert!(run.success);
    assert_eq!(run.json["recommendation"]["row"], 2);
    let (_, advice) = run.stdout.split_once("# Row 2").unwrap();
    let (server, producer) = advice.split_once("# In the producer's").unwrap();
    assert!(producer.contains("\nacks=1\nlinger.ms=1000\n"));

    let folder = tempfile::tempdir().unwrap();
    let pasted = folder.path().join("pasted");
    fs::write(&pasted, format!("#{server}")).unwrap();
    let (_, check) = producer
        .split_once("# To check: penstock bench run")
        .unwrap();
    let check = check.replace("server.properties", pasted.to_str().unwrap());
    // The folder that the sweep ran in has gone.
    let words = check
        .split_whitespace()
        .map(|word| if word.ends_with("/cwd") { "." } else { word });
    let fresh = Bench::start(&format!(
        "{} --duration 1s --warmup 0s",
        Vec::from_iter(words).join(" ")
    ))
    .finish();
    assert!(fresh.success);
    assert_eq!(
        fresh.json["results"][0]["durability"],
        rows(&run)[1]["durability"]
    );
    assert_eq!(
        fresh.json["results"][0]["durability"]["flush.messages"],
        "7"
    );
}

#[test]
fn a_running_cluster_is_measured_and_advised_with_its_own_replication() {
    let folder = tempfile::tempdir().unwrap();
    let mut launch = Launch::new(env!("CARGO_BIN_EXE_penstock").into(), folder.path().into());
    launch.brokers = 3;
    launch.overrides = vec![("min.insync.replicas".into(), "3".into())];
    let cluster = Cluster::start(&launch, &AtomicBool::new(false)).unwrap();
    let target = format!("--bootstrap {} --acks all", cluster.brokers()[0].0);
    let brief = "--rate 1 --duration 1s --warmup 0s";

    let run = start(&format!(
        "{target} {brief} --flush-messages 1 --repeats 1 --p99 1h"
    ))
    .finish();
    assert!(run.success, "{}", run.stderr);
    assert_eq!(rows(&run)[0]["setting"]["replicas"], 3);
    assert!((run.stdout).contains("\ndefault.replication.factor=3\nmin.insync.replicas=3\n"));
    let run = Bench::start(&format!("{target} {brief}")).finish();
    assert_eq!(run.json["workload"]["replicas"], 3);
}

#[test]
fn nothing_is_recommended_that_missed_the_budget_or_refused_a_record() {
    for (fault, budget) in [(Fault::None, "1ns"), (Fault::Refuse, "1h")] {
        let mock = Mock::start(fault);
        let run = against(
            &mock,
            &format!("--acks 1 --flush-messages 1 --repeats 1 --p99 {budget}"),
        );
        run.assert_failed_with("no setting met");
        assert!(run.json["recommendation"].is_null());
        assert_deleted_exactly_its_topics(&mock, 1);
    }
}

#[test]
fn a_missed_rate_is_flagged_and_a_duplicate_fails_the_sweep() {
    let run = against(
        &Mock::start(Fault::Freeze(Duration::from_secs(1))),
        "--repeats 1",
    );
    assert!(run.success && run.stdout.contains("rate-not-met"));
    let run = against(&Mock::start(Fault::Duplicate), "--repeats 1");
    run.assert_failed_with("1 were duplicated");
    assert!(
        rows(&run)[0]["flags"]
            .as_array()
            .unwrap()
            .contains(&json!("failed"))
    );
}

#[test]
fn brokers_and_load_keep_to_their_cpus() {
    let allowed = sched_getaffinity(None).unwrap();
    let cpus = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)));
    let (first, last) = (cpus[0], cpus[cpus.len() - 1]);
    let bench = start(&format!(
        "--rate 50 --duration 10m --broker-cpus {first} --load-cpus {last}"
    ));
    for (pid, cpu) in [(bench.brokers()[0], first), (bench.run.id() as i32, last)] {
        let set = sched_getaffinity(Pid::from_raw(pid)).unwrap();
        assert!(set.is_set(cpu) && set.count() == 1);
    }
    bench.signal(Signal::INT);
    bench.finish().assert_failed_with("interrupted");
}

#[test]
fn a_report_sets_two_sweeps_side_by_side_and_keeps_labels_text() {
    let folder = tempfile::tempdir().unwrap();
    let mut run = against(&Mock::start(Fault::None), "--acks 0,1 --repeats 1");
    run.json["rows"][0]["setting"]["broker"] = json!({"=cmd|'a'": "<script>\"x\"</script>"});
    run.json["warnings"] = json!(["<script>"]);
    let p99 = |ms: f64| json!({"median": ms, "min": ms - 1.0, "max": ms + 1.0});
    run.json["rows"][1]["summary"]["ack_p99_ms"] = p99(4.0);
    let before = run.keep(&folder, "before");
    run.json["rows"][1]["summary"]["ack_p99_ms"] = p99(10.0);
    let after = run.keep(&folder, "after");

    let report = Bench::command(&format!("report {before} {after} --out ..")).finish();
    assert!(report.success);
    let line = |figure| {
        report
            .stdout
            .lines()
            .find(|line| line.starts_with("acks=1") && line.contains(figure))
    };
    assert!(line("ack_p99_ms").unwrap().ends_with(" 2.50"));
    assert!(
        line("ack_p50_ms")
            .unwrap()
            .ends_with("1.00  within the spread")
    );
    let (page, csv) = (&report.saved["report.html"], &report.saved["results.csv"]);
    assert!(page.contains("&lt;script&gt;&quot;x&quot;") && !page.contains("<script"));
    assert_eq!(csv.lines().count(), 5);
    assert!(csv.contains("\n\"'=cmd|'a'=<script>\"\"x\"\"") && !csv.contains("\"=cmd"));

    run.json["version"] = json!(2);
    let newer = run.keep(&folder, "newer");
    Bench::command(&format!("report {newer}"))
        .finish()
        .assert_failed_with("has version 2");
    Bench::command("report ../stderr")
        .finish()
        .assert_failed_with("../stderr is not from");
}

#[test]
fn bad_lists_are_named() {
    let (folder, mock) = (tempfile::tempdir().unwrap(), Mock::start(Fault::None));
    let file = |name: &str, text: &str| {
        let path = folder.path().join(name);
        fs::write(&path, text).unwrap();
        path.display().to_string()
    };
    for (options, cause) in [
        ("--acks 1,2", "--acks: `2`: an ack level is"),
        ("--rate 10,000", "--rate: `000`"),
        ("--rate 5,50 --p99 1ms", "--p99: a budget needs one rate"),
        (
            "--record-size 1KiB,1MiB --batch-records 100",
            "more than 64 MiB",
        ),
        ("--replicas 33", "--brokers must be from 1 to 32"),
        ("--vary log.dirs=a,b", "cannot set log.dirs"),
        ("--load-cpus 100000", "may not use CPU 100000"),
        (
            &format!("--bootstrap {} --vary num.shards=1", mock.address()),
            "already running",
        ),
        ("absent", "cannot read absent"),
        (&file("typo", "# Two\nack = 1"), "typo:2: ack: the keys are"),
        (
            &file("broker", "\nnum.shards = many"),
            "broker:2: num.shards: a broker did not start",
        ),
    ] {
        let run = start(options).finish();
        run.assert_failed_with(cause);
        assert!(run.stdout.is_empty() && run.litter.is_empty(), "{options}");
    }
    assert_deleted_exactly_its_topics(&mock, 0);
}
