//! The workloads of `penstock bench compare` that do more than offer a load to a plain broker.
//!
//! A busy machine may miss any target, so these assert on what was done, and on the exit status
//! only against the verdicts.

use serde_json::{Value, json};

use crate::{Bench, Finished};

/// Fails if the workload did.
fn compare(words: &str) -> Finished {
    let brief = "--penstock-only --repeats 1 --retries 0 --duration 500ms --warmup 0s --out ..";
    let run = Bench::command(&format!("compare {words} {brief}")).finish();
    assert_eq!(run.json["failures"], json!([]));
    assert!(run.litter.is_empty());
    run
}

fn figures(run: &Finished) -> &[Value] {
    run.json["figures"].as_array().unwrap()
}

/// Each run's value of the figure `name`, in every shape.
fn values(run: &Finished, name: &str) -> Vec<f64> {
    let named = figures(run).iter().filter(|figure| figure["name"] == name);
    let runs = named.flat_map(|figure| figure["penstock_runs"].as_array().unwrap());
    runs.map(|value| value.as_f64().unwrap()).collect()
}

fn count_positive(run: &Finished, name: &str) -> usize {
    values(run, name).into_iter().filter(|it| *it > 0.0).count()
}

fn assert_fails_only_on_a_miss(run: &Finished) {
    let is_missed = figures(run).iter().any(|figure| figure["met"] == false);
    assert_eq!(run.success, !is_missed);
}

#[test]
fn failover_stops_each_node_once_and_the_quorums_leader_among_them() {
    let run = compare("failover/sigterm");
    assert_eq!(count_positive(&run, "pause s"), 3);
    assert!(count_positive(&run, "pause s, of the quorum's leader") > 0);
    assert_eq!(figures(&run)[0]["target"], json!({"always_at_most": 0.5}));
    assert_fails_only_on_a_miss(&run);
}

#[test]
fn steady_counts_each_kind_of_event_under_load() {
    let run = compare("steady --max-disk 32MiB");
    for events in [
        "quorum elections",
        "fencings",
        "leader changes",
        "ISR changes",
    ] {
        assert_eq!(values(&run, events).len(), 1, "{events}");
    }
    assert_eq!(count_positive(&run, "seconds under load"), 1);
    assert_fails_only_on_a_miss(&run);
}

fn assert_group_settles_and_commits(shape: &str) {
    let run = compare(shape);
    assert!(run.success);
    assert_eq!(count_positive(&run, "ms to settle"), 1);
    assert_eq!(values(&run, "commits per CPU-second").len(), 1);
}

#[test]
fn a_classic_group_settles_and_its_commits_are_stored() {
    assert_group_settles_and_commits("groups/classic");
}

#[test]
fn a_consumer_group_settles_and_its_commits_are_stored() {
    assert_group_settles_and_commits("groups-synced/consumer");
}

#[test]
fn bulk_tls_is_carried_over_tls() {
    let run = compare("bulk-tls --max-disk 32MiB");
    assert!(run.success);
    assert_eq!(values(&run, "MB per CPU-second").len(), 1);

    // A broker reads its key store for a TLS listener.
    let options = "--penstock-only --override ssl.keystore.location=absent.pem --out ..";
    let refused = Bench::command(&format!("compare bulk-tls --duration 500ms {options}")).finish();
    refused.assert_failed_with("absent.pem");
}
