//! The safest setting that met a latency budget, as lines to paste.

use std::time::Duration;

use humantime::format_duration;
use serde::{Deserialize, Serialize};

use super::loss::Durability;
use super::results::{ACK_P99, Row};
use super::setting::Setting;
use crate::lab::Target;
use crate::report::quoted;
use crate::workload::Workload;

#[derive(Debug, Deserialize, Serialize)]
pub(super) struct Advice {
    /// Counted from 1, as in the table.
    pub(super) row: usize,
    pub(super) budget_ms: f64,
    pub(super) worst_p99_ms: f64,
    pub(super) broker_lines: Vec<String>,
    pub(super) producer_lines: Vec<String>,
    /// A command that measures the pasted lines.
    pub(super) check: String,
}

/// Every run must have met the budget and the rate. `acks=0` has no answer to time.
pub(super) fn advise(
    rows: &[Row],
    budget: Duration,
    base: &Workload,
    target: &Target,
) -> Option<Advice> {
    let budget_ms = budget.as_secs_f64() * 1e3;
    let sound = rows.iter().enumerate().filter(|(_, row)| row.is_sound());
    let timed = sound.filter_map(|(index, row)| Some((index, row, row.summary.get(ACK_P99)?.max)));
    let (index, row, worst_p99_ms) =
        timed
            .filter(|&(_, _, p99)| p99 <= budget_ms)
            .min_by_key(|(_, row, p99)| {
                (
                    Durability::new(&row.setting, &row.durability).risk(),
                    (p99 * 1e3) as u64,
                )
            })?;
    let workload = row.setting.workload(base);
    Some(Advice {
        row: index + 1,
        budget_ms,
        worst_p99_ms,
        broker_lines: broker_lines(&row.setting, target),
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
        let fixed = launch
            .overrides
            .iter()
            .filter(|(key, _)| !setting.broker.contains_key(key));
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
