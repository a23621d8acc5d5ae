//! What a setting can lose, and which of two is safer.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::setting::{NEVER, Setting};
use crate::workload::Acks;

/// Of the records that a producer takes for delivered.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(super) struct Loss {
    /// If every replica loses power at once.
    pub(super) power_cut: String,
    /// If one broker and its disk are gone.
    pub(super) broker_lost: String,
}

/// A setting as the broker said that it applies it.
pub(super) struct Durability<'a> {
    setting: &'a Setting,
    /// `flush.messages` and `flush.ms`, unless neither was given or reported.
    limits: Option<(i64, i64)>,
    has_a_second_copy: bool,
}

impl Durability<'_> {
    pub(super) fn new<'a>(
        setting: &'a Setting,
        reported: &BTreeMap<String, String>,
    ) -> Durability<'a> {
        let value = |key| reported.get(key).and_then(|text| text.parse::<i64>().ok());
        let messages = value("flush.messages").or(setting.flush_messages);
        let ms = value("flush.ms").or(setting.flush_ms);
        let in_sync = value("min.insync.replicas").or(setting.min_insync_replicas().map(i64::from));
        Durability {
            setting,
            limits: messages
                .or(ms)
                .map(|_| (messages.unwrap_or(NEVER), ms.unwrap_or(NEVER))),
            has_a_second_copy: in_sync >= Some(2),
        }
    }

    pub(super) fn loss(&self) -> Loss {
        let unsynced = match self.limits {
            None => "unknown".to_owned(),
            Some((1, _) | (_, 0)) => "nothing".to_owned(),
            Some((NEVER, NEVER)) => "all that is not written back".to_owned(),
            Some((NEVER, ms)) => format!("{ms} ms and two syncs"),
            Some((messages, NEVER)) => format!("{} records a partition", messages - 1),
            Some((messages, ms)) => format!("{} records a partition, within {ms} ms", messages - 1),
        };
        let power_cut = match (self.setting.acks, unsynced.as_str()) {
            (Acks::None, "nothing") => "all in flight".to_owned(),
            (Acks::None, _) => format!("all in flight, and {unsynced}"),
            (Acks::Leader, "nothing") if self.setting.replicas > 1 => {
                "the unreplicated, if the leader changes".to_owned()
            }
            (Acks::Leader, _) if self.setting.replicas > 1 => {
                format!("the unreplicated, and {unsynced}")
            }
            _ => unsynced,
        };
        let broker_lost = match self.setting.acks {
            _ if self.setting.replicas == 1 => "everything",
            Acks::None => "all in flight or unreplicated",
            Acks::Leader => "the unreplicated",
            Acks::All if self.has_a_second_copy => "nothing",
            Acks::All => "nothing, if a follower is in sync",
        };
        Loss {
            power_cut,
            broker_lost: broker_lost.to_owned(),
        }
    }

    /// The most records that a power cut may take, where the setting bounds their number.
    pub(super) fn most_lost(&self) -> Option<u64> {
        let is_on_every_replica = match self.setting.acks {
            Acks::None => false,
            Acks::Leader => self.setting.replicas == 1,
            Acks::All => true,
        };
        match self.limits.filter(|_| is_on_every_replica)? {
            (_, 0) => Some(0),
            (NEVER, _) => None,
            (messages, _) => (messages as u64 - 1).checked_mul(self.setting.partitions.into()),
        }
    }

    /// Whether neither flush limit is looser than `other`'s, which may be unknown.
    pub(super) fn syncs_as_often_as(&self, other: &Durability<'_>) -> bool {
        match (self.limits, other.limits) {
            (Some((1, _) | (_, 0)), _) => true,
            (Some(ours), Some(theirs)) => ours.0 <= theirs.0 && ours.1 <= theirs.1,
            (ours, theirs) => ours == theirs,
        }
    }

    /// Whether it syncs, but less often than for every record.
    pub(super) fn is_periodic(&self) -> bool {
        !matches!(self.limits, None | Some((1, _) | (_, 0) | (NEVER, NEVER)))
    }

    /// Less is safer. Losing a broker is likelier than losing power everywhere, so it comes first.
    pub(super) fn risk(&self) -> impl Ord + use<> {
        let Setting {
            acks,
            replicas,
            partitions,
            rate,
            ..
        } = *self.setting;
        let to_a_lost_broker = match acks {
            Acks::All if replicas > 1 && self.has_a_second_copy => 0,
            Acks::All if replicas > 1 => 1,
            Acks::All | Acks::Leader => 2,
            Acks::None => 3,
        };
        let (messages, ms) = self.limits.unwrap_or((NEVER, NEVER));
        let by_count = (i128::from(messages) - 1) * i128::from(partitions);
        let by_time = (i128::from(ms) * i128::from(rate.unwrap_or(1)) + 999) / 1000;
        let unsynced = (by_count.min(by_time), by_count.max(by_time));
        (
            to_a_lost_broker,
            unsynced.0,
            std::cmp::Reverse(replicas),
            acks != Acks::All,
            unsynced.1,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn setting(text: &str) -> Setting {
        let mut setting = Setting {
            rate: Some(5000),
            ..Setting::default()
        };
        let keys = ["acks", "replicas", "flush-messages", "flush-ms"];
        (keys.iter().zip(text.split(' ')))
            .for_each(|(key, value)| setting.set(key, value).unwrap());
        setting
    }

    #[test]
    fn settings_are_ranked_by_what_they_can_lose() {
        let safest_first = [
            ("all 3 1", "nothing", "nothing"),
            ("all 3 100", "99 records a partition", "nothing"),
            (
                "all 3 1000 100",
                "999 records a partition, within 100 ms",
                "nothing",
            ),
            ("all 3 never 100", "100 ms and two syncs", "nothing"),
            ("all 3 1000", "999 records a partition", "nothing"),
            ("all 3 never", "all that is not written back", "nothing"),
            ("all 2 1", "nothing", "nothing, if a follower is in sync"),
            (
                "1 3 1",
                "the unreplicated, if the leader changes",
                "the unreplicated",
            ),
            ("all 1 unset 0", "nothing", "everything"),
            (
                "1 3 10",
                "the unreplicated, and 9 records a partition",
                "the unreplicated",
            ),
            ("1 1 unset", "unknown", "everything"),
            ("0 3 1", "all in flight", "all in flight or unreplicated"),
        ];
        let mut risks = Vec::new();
        for (text, power_cut, broker_lost) in safest_first {
            let setting = setting(text);
            let durability = Durability::new(&setting, &BTreeMap::new());
            let loss = durability.loss();
            assert_eq!(
                (&*loss.power_cut, &*loss.broker_lost),
                (power_cut, broker_lost)
            );
            risks.push(durability.risk());
        }
        assert!(risks.is_sorted_by(|safer, riskier| safer < riskier));
    }

    #[test]
    fn only_a_count_of_records_on_every_replica_bounds_the_loss() {
        for (text, most) in [
            ("all 3 1", Some(0)),
            ("all 3 unset 0", Some(0)),
            ("1 1 100 5", Some(99 * 4)),
            ("1 3 1", None),
            ("0 1 1", None),
            ("all 3 never 100", None),
        ] {
            let found = Durability::new(&setting(text), &BTreeMap::new()).most_lost();
            assert_eq!(found, most, "{text}");
        }
    }

    #[test]
    fn what_the_broker_reports_outranks_what_was_asked() {
        let reported = BTreeMap::from([("flush.messages".to_owned(), "10".to_owned())]);
        let loss = Durability::new(&setting("all 1 1"), &reported).loss();
        assert_eq!(loss.power_cut, "9 records a partition");
    }
}
