//! `penstock bench run --brokers`.

use std::fs;

use penstock_harness::testing::is_running;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Bench, ENDLESS, HUNDRED};

#[test]
fn three_brokers_give_latency_per_ack_level_with_three_replicas() {
    let run = Bench::start(&format!("{HUNDRED} --brokers 3")).finish();
    assert!(run.success && run.litter.is_empty());
    assert_eq!(
        [
            &run.json["target"]["brokers"],
            &run.json["workload"]["replicas"]
        ],
        [3, 3]
    );
    assert!(run.stdout.contains("3 started by the lab"));
    let results = run.json["results"].as_array().unwrap();
    assert_eq!(results.len(), 3);
    for (result, acks) in results.iter().zip(["0", "1", "all"]) {
        assert_eq!([&result["errors"], &result["read_back"]], [0, 100]);
        assert_eq!(result["durability"]["min.insync.replicas"], "2");
        assert_eq!(result["ack_latency_us"].is_object(), acks != "0");
        assert!(result["e2e_latency_us"].is_object());
    }
}

#[test]
fn replicas_default_to_the_smaller_of_three_and_the_brokers() {
    for (options, replicas) in [("2", 2), ("4", 3), ("2 --replicas 1", 1)] {
        let run = Bench::start(&format!("{HUNDRED} --acks all --brokers {options}")).finish();
        assert!(run.success);
        assert_eq!(run.json["workload"]["replicas"], replicas);
    }
}

#[test]
fn the_brokers_cost_is_added_up() {
    let bench = Bench::start("--brokers 3 --acks 1 --rate 50 --duration 3s --warmup 0s");
    let pages = bench.brokers().into_iter().map(|pid| {
        let statm = fs::read_to_string(format!("/proc/{pid}/statm")).unwrap();
        statm.split(' ').nth(1).unwrap().parse::<usize>().unwrap()
    });
    let resident = (pages.sum::<usize>() * rustix::param::page_size()) as f64;
    // Any two of them would come to about two thirds.
    assert!(bench.finish().number("broker/resident_bytes") > 0.9 * resident);
}

#[test]
fn one_broker_dying_fails_the_run_and_the_others_are_cleared_away() {
    let bench = Bench::start(&format!("{ENDLESS} --brokers 3"));
    let brokers = bench.brokers();
    assert_eq!(brokers.len(), 3);
    kill_process(Pid::from_raw(brokers[2]).unwrap(), Signal::KILL).unwrap();
    let run = bench.finish();
    run.assert_failed_with("SIGKILL");
    assert!(run.litter.is_empty() && !brokers.into_iter().any(is_running));
}
