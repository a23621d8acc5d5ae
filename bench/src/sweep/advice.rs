//! The safest setting that met a latency budget, as lines to paste.

use std::time::Duration;

use humantime::format_duration;

use super::floor::Floor;
use super::loss::Durability;
use super::results::{ACK_P99, Advice, Row};
use super::setting::Setting;
use crate::lab::Target;
use crate::report::quoted;
use crate::workload::Workload;

/// A row that met the budget.
struct Candidate<'a> {
    number: usize,
    row: &'a Row,
    worst_p99_ms: f64,
}

/// Every run must have met the budget and the rate. `acks=0` has no answer to time. The error says
/// why nothing is recommended.
pub(super) fn advise(
    rows: &[Row],
    budget: Duration,
    base: &Workload,
    target: &Target,
    floor: &Floor,
) -> Result<Advice, String> {
    let budget_ms = budget.as_secs_f64() * 1e3;
    let sound = (1..).zip(rows).filter(|(_, row)| row.is_sound());
    let timed = sound.filter_map(|(number, row)| {
        Some(Candidate {
            number,
            row,
            worst_p99_ms: row.summary.get(ACK_P99)?.max,
        })
    });
    let met = timed.filter(|it| it.worst_p99_ms <= budget_ms);
    let safest = met.min_by_key(|it| {
        (
            !floor.options_needed_by(it.row).is_empty(),
            Durability::new(&it.row.setting, &it.row.durability).risk(),
            (it.worst_p99_ms * 1e3) as u64,
        )
    });
    let goal = format!("the rate with a p99 within {}", format_duration(budget));
    let Candidate {
        number,
        row,
        worst_p99_ms,
    } = safest.ok_or(format!("no setting met {goal} in every run"))?;
    let options = floor.options_needed_by(row);
    if !options.is_empty() {
        return Err(format!(
            "no setting that is as safe as this cluster met {goal} in every run. Row {number} did, \
             but can lose more; to allow that, list what you would accept in {}",
            options.join(", and in ")
        ));
    }
    let workload = row.setting.workload(base);
    let mut broker_lines = broker_lines(&row.setting, target);
    if floor.keeps_replication {
        let keys = ["default.replication.factor=", "min.insync.replicas="];
        broker_lines.retain(|line| !keys.iter().any(|key| line.starts_with(key)));
    }
    Ok(Advice {
        row: number,
        budget_ms,
        worst_p99_ms,
        broker_lines,
        producer_lines: vec![
            format!("acks={}", row.setting.acks),
            format!("linger.ms={}", workload.linger.as_millis()),
            format!("batch.size={}", workload.batch_bytes()),
        ],
        check: check(&row.setting, &workload, target),
    })
}

fn broker_lines(setting: &Setting, target: &Target) -> Vec<String> {
    let mut lines = Vec::new();
    if let Target::Own(launch) = target {
        let fixed = launch.overrides.iter();
        lines.extend(fixed.map(|(key, value)| format!("{key}={value}")));
    }
    lines.extend(
        setting
            .broker
            .iter()
            .map(|(key, value)| format!("{key}={value}")),
    );
    let numbers = [
        ("log.flush.interval.messages", setting.flush_messages),
        ("log.flush.interval.ms", setting.flush_ms),
        ("default.replication.factor", Some(setting.replicas.into())),
        (
            "min.insync.replicas",
            setting.min_insync_replicas().map(i64::from),
        ),
        ("num.partitions", Some(setting.partitions.into())),
    ];
    lines.extend(
        numbers
            .iter()
            .filter_map(|&(key, value)| Some(format!("{key}={}", value?))),
    );
    lines
}

fn check(setting: &Setting, load: &Workload, target: &Target) -> String {
    let mut command = match target {
        Target::Own(launch) => format!(
            "penstock bench run --config server.properties --dir {} --brokers {}",
            quoted(&launch.dir.to_string_lossy()),
            launch.brokers.max(setting.replicas)
        ),
        Target::Running { bootstrap, .. } => {
            format!("penstock bench run --bootstrap {}", quoted(bootstrap))
        }
    };
    let options = |load: &Workload| {
        [
            ("rate", load.rate.unwrap_or(0).to_string()),
            ("partitions", load.partitions.to_string()),
            ("record-size", load.record_size.to_string()),
            ("batch-records", load.batch_records.to_string()),
            ("producers", load.producers.to_string()),
            ("consumers", load.consumers.to_string()),
            ("threads", load.threads.to_string()),
            ("keys", load.keys.to_string()),
            ("linger", format_duration(load.linger).to_string()),
        ]
    };
    command += &format!(" --replicas {} --acks {}", setting.replicas, setting.acks);
    let usual = options(&Workload::default());
    for (name, value) in options(load)
        .iter()
        .filter(|option| !usual.contains(option))
    {
        command += &format!(" --{name} {}", quoted(value));
    }
    command
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use penstock_client::Connector;

    use super::super::Scenario;
    use super::*;
    use crate::cluster::TopicDefaults;
    use crate::measure::Spread;

    /// Advises a cluster that syncs every 500 records. Each row is `acks flush-messages p99`.
    fn advised(rows: &[&str], lists: &[&str], are_known: bool) -> Result<Advice, String> {
        let row = |text: &&str| {
            let words = Vec::from_iter(text.split(' '));
            let mut setting = Setting::default();
            setting.set("acks", words[0]).unwrap();
            setting.set("flush-messages", words[1]).unwrap();
            let mut row = Row::new(&setting, &BTreeMap::new());
            let p99 = Spread::of([words[2].parse::<f64>().unwrap()]).unwrap();
            row.summary.insert(ACK_P99.to_owned(), p99);
            row
        };
        let defaults = TopicDefaults {
            replicas: 1,
            are_known,
            durability: BTreeMap::from([("flush.messages".to_owned(), "500".to_owned())]),
        };
        let mut scenario = Scenario::default();
        lists.iter().for_each(|key| scenario.set(key, "1").unwrap());
        let target = Target::Running {
            bootstrap: "127.0.0.1:9092".to_owned(),
            connector: Connector::default(),
            pids: Vec::new(),
        };
        let (rows, floor) = (
            Vec::from_iter(rows.iter().map(row)),
            Floor::new(&defaults, &scenario),
        );
        advise(
            &rows,
            Duration::from_millis(5),
            &Workload::default(),
            &target,
            &floor,
        )
    }

    #[test]
    fn less_safety_than_a_cluster_has_is_recommended_only_on_request() {
        let lazier = ["all 1 9", "all 1000 2"];
        let refusal = advised(&lazier, &[], true).unwrap_err();
        assert!(
            refusal.contains("Row 2") && refusal.contains("--flush-ms"),
            "{refusal}"
        );
        assert_eq!(advised(&lazier, &["flush-ms"], true).unwrap().row, 2);

        let leader_only = ["all 1 9", "1 1 2"];
        assert!(
            advised(&leader_only, &[], true)
                .unwrap_err()
                .contains("--acks")
        );
        assert_eq!(advised(&leader_only, &["acks"], true).unwrap().row, 2);

        let as_safe = ["all 1 9", "1 1 2", "all 500 4", "all never 1"];
        assert_eq!(advised(&as_safe, &[], true).unwrap().row, 3);
    }

    #[test]
    fn a_replication_factor_that_was_guessed_is_not_recommended() {
        let has_factor = |lists, are_known| {
            let lines = advised(&["all 1 1"], lists, are_known)
                .unwrap()
                .broker_lines;
            lines.iter().any(|line| line.contains("replication.factor"))
        };
        assert!(has_factor(&[], true) && has_factor(&["replicas"], false));
        assert!(!has_factor(&[], false));
    }
}
