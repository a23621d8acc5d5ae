//! `penstock bench compare`, on Penstock alone. `.ci/run` also runs it beside Apache Kafka.

use penstock_harness::testing::eventually;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{Bench, Finished};

const BRIEF: &str = "--penstock-only --duration 500ms --warmup 0s --max-disk 32MiB --out ..";

fn figure<'a>(run: &'a Finished, workload: &str, name: &str) -> &'a Value {
    let mut figures = run.json["figures"].as_array().unwrap().iter();
    let found = figures.find(|figure| figure["workload"] == workload && figure["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} for {workload}"))
}

#[test]
fn only_the_named_workloads_run_and_a_ratio_needs_kafka() {
    let run = Bench::command(&format!("compare footprint,bulk --repeats 2 {BRIEF}")).finish();
    assert!(run.success && run.litter.is_empty());
    assert_eq!(run.json["figures"].as_array().unwrap().len(), 6);
    let (cost, memory) = (
        figure(&run, "bulk", "MB per CPU-second"),
        figure(&run, "footprint", "resident MiB"),
    );
    assert_eq!(cost["penstock_runs"].as_array().unwrap().len(), 2);
    assert_eq!(cost["target"], json!({"ratio_at_least": 2.0}));
    assert!(cost["ratio"].is_null() && cost["met"].is_null());
    assert_eq!(
        memory["met"],
        memory["penstock"]["median"].as_f64().unwrap() <= 25.0
    );
    assert!(run.saved["results.md"].contains("\n| footprint | resident MiB † | "));
    assert!(!run.saved.contains_key("ratios.svg"));

    // A later run of one workload takes its place, and gives the chart something to show.
    let (folder, mut run) = (tempfile::tempdir().unwrap(), run);
    let earlier = run.keep(&folder, "earlier");
    let mut again = figure(&run, "bulk", "MB per CPU-second").clone();
    (again["ratio"], again["met"]) = (json!(1.25), json!(false));
    (run.json["figures"], run.json["kafka_version"]) = (json!([again]), json!("<4>"));
    let later = run.keep(&folder, "later");
    let report = Bench::command(&format!("report {earlier} {later} --out ..")).finish();
    let (table, chart) = (&report.saved["results.md"], &report.saved["ratios.svg"]);
    assert_eq!(
        ["| bulk | MB", "| footprint ", "1.25× | ≥ 2×, missed"]
            .map(|text| table.matches(text).count()),
        [1, 3, 1]
    );
    assert_eq!(figure(&report, "bulk", "MB per CPU-second")["ratio"], 1.25);
    assert!(figure(&report, "footprint", "resident MiB")["met"].is_boolean());
    assert!(chart.contains("Kafka &lt;4&gt;") && chart.contains("1.25×</tspan>, missed †"));
}

#[test]
fn a_chosen_shape_is_offered_its_share_of_the_disk_and_has_its_conditions_beside_it() {
    let options = "tail/4p-25% sustained/4p --repeats 1 --retries 0 --disk-rate 4096kB";
    let run = Bench::command(&format!("compare {options} {BRIEF}")).finish();
    assert!(run.success && run.litter.is_empty());
    let offered = figure(&run, "tail", "MB a second offered");
    assert_eq!(offered["shape"], "16k-4p-25%");
    assert!((offered["penstock"]["median"].as_f64().unwrap() - 1.024).abs() < 0.002);
    assert_eq!(offered["unfit"][0], "a run of 0.500 s, under 20 s");
    let runs = run.json["runs"].as_array().unwrap();
    assert_eq!(runs.len(), 2);
    for run in runs {
        assert!(run["disk"]["mb_per_s"].as_f64() > Some(0.0));
        assert!(run["disk"]["write_p99_ms"].as_f64() > Some(0.0));
        assert!(run["steal_percent"].is_number() && run["kept"] == true);
    }
    assert!(
        run.stdout
            .contains("† sustained/16k-4p is not fit to publish")
    );
}

#[test]
fn a_workload_that_fails_does_not_stop_the_next() {
    let refusing = "--override socket.request.max.bytes=4096";
    let run = Bench::command(&format!(
        "compare bulk footprint --repeats 1 {refusing} {BRIEF}"
    ))
    .finish();
    run.assert_failed_with("error: bulk: ");
    assert!(run.litter.is_empty());
    assert!(figure(&run, "footprint", "ms until serving")["met"].is_boolean());
}

#[test]
fn ctrl_c_keeps_the_runs_that_finished() {
    let bench = Bench::command(&format!("compare footprint wide --repeats 1000 {BRIEF}"));
    eventually("a saved run", || {
        bench
            .output("results.md")
            .contains("footprint |")
            .then_some(())
    });
    bench.signal(Signal::INT);
    let run = bench.finish();
    run.assert_failed_with("footprint: interrupted");
    assert!(run.litter.is_empty() && run.stdout.contains("ms until serving"));
    assert_eq!(run.json["failures"].as_array().unwrap().len(), 1);
}

#[test]
fn a_missing_kafka_and_bad_options_are_named_before_anything_starts() {
    for (options, cause) in [
        ("", "there is no Kafka to compare with"),
        ("--kafka .", ". holds no Kafka"),
        ("--kafka absent", "cannot find Kafka in absent"),
        ("tiny", "possible values: tail, sustained"),
        ("promise/2k", "possible values: promise/1k, promise/16k"),
        (
            "--penstock-only --disk-rate 300",
            "--disk-rate must be from",
        ),
        ("--penstock-only --repeats 0", "--repeats must be from 1"),
        ("--penstock-only --duration 0s", "--duration must be from"),
        (
            "--penstock-only --penstock absent",
            "cannot use --penstock absent",
        ),
        (
            "--penstock-only --out ../stdout/results",
            "cannot save results in",
        ),
    ] {
        let run = Bench::command(&format!("compare {options}")).finish();
        run.assert_failed_with(cause);
        assert!(run.stdout.is_empty() && run.litter.is_empty(), "{options}");
    }
}
