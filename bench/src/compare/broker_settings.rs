//! Joins the lab's settings for a broker with the user's overrides.
//!
//! The user's value wins, or is refused where the measurement can't work with it.

use super::load_plan::Load;
use super::side::Side;
use crate::error::Error;

/// What lets a Kafka that is kept be frozen without an election or a fencing.
const KEPT_KAFKA: [(&str, &str); 2] = [
    ("broker.session.timeout.ms", "3600000"),
    ("controller.quorum.fetch.timeout.ms", "3600000"),
];
/// What has Kafka free the disk of a deleted topic at once.
pub(super) const PROMPT_DELETION: [(&str, &str); 2] = [
    ("log.initial.task.delay.ms", "100"),
    ("log.segment.delete.delay.ms", "100"),
];
/// Both brokers apply retention often enough for it to fall within a pass.
const PROMPT_RETENTION: (&str, &str) = ("log.retention.check.interval.ms", "500");
const SHARDS: &str = "num.shards";

/// The overrides for a broker that takes turns under `load`. Of two for one key, the later counts.
pub(super) fn for_turn(
    side: Side,
    load: &Load,
    chosen: &[(String, String)],
) -> Result<Vec<(String, String)>, Error> {
    let mut settings = owned(&[PROMPT_RETENTION]);
    settings.extend(owned(load.settings));
    if let Some(certificate) = &load.certificate {
        settings.extend(certificate.broker_settings());
    }
    let find = |key: &str| chosen.iter().rfind(|(other, _)| other == key);
    match (side, load.shards) {
        (Side::Kafka, _) => {
            for (key, needed) in KEPT_KAFKA {
                if find(key).is_some_and(|(_, value)| value != needed) {
                    return Err(Error::Options(format!(
                        "--kafka-override cannot set {key} for this workload, which needs \
                         {needed} to freeze Kafka between its turns"
                    )));
                }
            }
            settings.extend(owned(&KEPT_KAFKA));
            settings.extend(owned(&PROMPT_DELETION));
            settings.extend(owned(load.kafka_settings));
        }
        (Side::Penstock, Some(_)) if find(SHARDS).is_some() => {
            return Err(Error::Options(format!(
                "--override cannot set {SHARDS} for this workload, which compares numbers of shards"
            )));
        }
        (Side::Penstock, Some(shards)) => settings.push((SHARDS.to_owned(), shards.to_string())),
        (Side::Penstock, None) => {}
    }
    settings.extend_from_slice(chosen);
    Ok(settings)
}

pub(super) fn owned(settings: &[(&str, &str)]) -> Vec<(String, String)> {
    let owned = settings
        .iter()
        .map(|&(key, value)| (key.into(), value.into()));
    owned.collect()
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;
    use crate::workload::{Acks, Workload};

    fn load(shards: Option<u32>) -> Load {
        Load {
            workload: Workload::default(),
            acks: Acks::Leader,
            burst: 1,
            shards,
            certificate: None,
            settings: &[("group.initial.rebalance.delay.ms", "0")],
            kafka_settings: &[("log.flush.interval.messages", "1")],
        }
    }

    #[test]
    fn an_override_of_any_lab_setting_wins_or_is_refused_by_name() {
        let mut won = Vec::new();
        let mut refused = Vec::new();
        for side in [Side::Penstock, Side::Kafka] {
            let load = load(Some(2));
            for (key, _) in for_turn(side, &load, &[]).unwrap() {
                match for_turn(side, &load, &owned(&[(&key, "777")])) {
                    Ok(settings) => {
                        assert_eq!(BTreeMap::from_iter(settings)[&key], "777", "{key}");
                        won.push(key);
                    }
                    Err(error) => {
                        let text = error.to_string();
                        assert!(text.contains(&format!("cannot set {key}")), "{text}");
                        refused.push(key);
                    }
                }
            }
        }
        assert!(won.iter().any(|key| key == PROMPT_RETENTION.0));
        assert_eq!(refused, [SHARDS, KEPT_KAFKA[0].0, KEPT_KAFKA[1].0]);
    }

    #[test]
    fn an_override_that_the_workload_can_work_with_is_not_refused() {
        assert!(for_turn(Side::Penstock, &load(None), &owned(&[(SHARDS, "3")])).is_ok());
        assert!(for_turn(Side::Kafka, &load(None), &owned(&KEPT_KAFKA)).is_ok());
    }
}
