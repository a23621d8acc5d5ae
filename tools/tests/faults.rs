//! `penstock faults`: every unsafe form does its harm, and no safe form does any.

use std::process::Command;

use penstock_harness::testing::{Run, is_root_required, skip_for_lack_of_root};
use serde_json::Value;

/// The results, or `None` if the run is skipped.
fn run(line: &str) -> Option<Value> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.arg("faults").args(line.split(' '));
    let mut run = Run::start(command.args(["--json", "../harm.json"]));
    let status = run.wait();
    let said = run.output("stderr");
    if said.contains("error: a power cut needs root") {
        skip_for_lack_of_root(&said);
        return None;
    }
    assert!(status.success());
    assert!(run.litter().is_empty(), "it left files behind");
    let results: Value = serde_json::from_str(&run.output("harm.json")).unwrap();
    for when in ["acknowledged_before", "acknowledged_after"] {
        assert!(results[when].as_u64() > Some(0), "{results:#}");
    }
    Some(results)
}

macro_rules! scenarios {
    ($($test:ident: $name:literal => $harm:literal,)*) => {
        $(#[test]
        fn $test() {
            if let Some(results) = run(concat!("run ", $name)) {
                assert!(results[$harm].as_u64() > Some(0), "{results:#}");
            }
            if let Some(results) = run(concat!("run --safe ", $name)) {
                assert!(results["lost"] == 0 && results["duplicated"] == 0, "{results:#}");
            }
        })*

        #[test]
        fn every_scenario_is_tested() {
            assert!(penstock_bench::SCENARIOS.iter().map(|scenario| scenario.name).eq([$($name),*]));
        }
    };
}

scenarios! {
    sends_without_acks_are_lost: "acks-0" => "lost",
    the_leaders_own_acks_are_lost: "acks-1" => "lost",
    a_lone_in_sync_replica_loses_with_its_disk: "min-isr" => "lost",
    an_unclean_election_loses: "unclean-election" => "lost",
    a_power_cut_loses_what_is_unsynced: "power-cut" => "lost",
    expired_sends_are_lost: "network-partition" => "lost",
    retries_double_records: "retry-duplicates" => "duplicated",
    committing_first_skips_records: "commit-first" => "lost",
    committing_last_repeats_outputs: "reprocess" => "duplicated",
}

#[test]
fn a_short_soak_is_clean() {
    let results = run("soak --seed 1 --duration 15s").unwrap();
    assert_eq!(results["violations"], serde_json::json!([]));
    let steps = results["steps"].to_string();
    assert!(steps.contains(" of ["), "there was no fault: {steps}");
    assert!(!is_root_required() || !steps.contains("leaving out"));
}

#[test]
fn damaged_files_cost_only_the_batch_that_has_no_sound_copy() {
    let faults =
        "FlippedBits,FlippedCompactedBit,LastCopy,DamagedMove,LostSegment,BadCheckpoint,BadJournal";
    let results = run(&format!("soak --duration 0s --fault {faults}")).unwrap();
    assert_eq!(results["violations"], serde_json::json!([]));
    let steps = results["steps"].to_string();
    assert!(faults.split(',').all(|it| steps.contains(it)), "{steps}");
}
