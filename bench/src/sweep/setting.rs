//! One combination of a sweep's lists, and how its values are read and shown.

use std::collections::BTreeMap;

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use crate::workload::{Acks, Workload};

/// The value with which Kafka turns a flush limit off.
pub(super) const NEVER: i64 = i64::MAX;

/// The keys that take lists, besides brokers' settings. In a table the last changes fastest.
pub(super) const LIST_KEYS: [&str; 8] = [
    "rate",
    "replicas",
    "partitions",
    "record-size",
    "batch-records",
    "acks",
    "flush-messages",
    "flush-ms",
];

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub(crate) struct Setting {
    pub(super) acks: Acks,
    /// `None` leaves it to the broker, as does `flush_ms`.
    pub(super) flush_messages: Option<i64>,
    pub(super) flush_ms: Option<i64>,
    pub(super) replicas: u16,
    /// The `min.insync.replicas` that the brokers have anyway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) brokers_min_insync: Option<u16>,
    pub(super) partitions: u32,
    pub(super) record_size: usize,
    pub(super) batch_records: u32,
    /// `None` is the top rate.
    pub(super) rate: Option<u64>,
    pub(super) broker: BTreeMap<String, String>,
}

impl Default for Setting {
    fn default() -> Setting {
        let workload = Workload::default();
        Setting {
            acks: Acks::All,
            flush_messages: None,
            flush_ms: None,
            replicas: workload.replicas,
            brokers_min_insync: None,
            partitions: workload.partitions,
            record_size: workload.record_size,
            batch_records: workload.batch_records,
            rate: None,
            broker: BTreeMap::new(),
        }
    }
}

/// A leading zero is refused, since it is most likely what is left of `10,000`.
pub(super) fn whole<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    if text.len() > 1 && text.starts_with('0') {
        return Err("expected a whole number, with no separator between its thousands".to_owned());
    }
    let number = text.parse::<u64>().map_err(|_| "expected a whole number")?;
    T::try_from(number).map_err(|_| "that is too large".to_owned())
}

fn flush_limit(text: &str, least: i64) -> Result<Option<i64>, String> {
    match (text.to_ascii_lowercase().as_str(), whole::<i64>(text)) {
        ("unset", _) => Ok(None),
        ("never", _) => Ok(Some(NEVER)),
        (_, Ok(limit)) if limit >= least => Ok(Some(limit)),
        _ => Err(format!(
            "expected a whole number from {least} up, `never` or `unset`"
        )),
    }
}

fn size(text: &str) -> Result<usize, String> {
    match text.parse::<ByteSize>() {
        // `1.024` would be one byte.
        Ok(size) if !text.contains('.') || text.ends_with(char::is_alphabetic) => {
            Ok(size.0.try_into().unwrap_or(usize::MAX))
        }
        _ => Err("expected a size, such as 100 or 4KiB".to_owned()),
    }
}

pub(super) fn limit_text(limit: i64) -> String {
    if limit == NEVER {
        "never".to_owned()
    } else {
        limit.to_string()
    }
}

impl Setting {
    /// Any key but the [`LIST_KEYS`] is a broker's.
    pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        match key {
            "acks" => self.acks = text.parse::<Acks>().map_err(|error| error.to_string())?,
            "flush-messages" => self.flush_messages = flush_limit(text, 1)?,
            "flush-ms" => self.flush_ms = flush_limit(text, 0)?,
            "replicas" => self.replicas = whole(text)?,
            "partitions" => self.partitions = whole(text)?,
            "record-size" => self.record_size = size(text)?,
            "batch-records" => self.batch_records = whole(text)?,
            "rate" if text.eq_ignore_ascii_case("top") => self.rate = None,
            "rate" => self.rate = Some(whole(text).map_err(|cause| cause + ", or `top`")?),
            _ => drop(self.broker.insert(key.to_owned(), text.to_owned())),
        }
        Ok(())
    }

    /// Where one limit syncs every record, the other makes no difference.
    pub(super) fn simplified(mut self) -> Setting {
        if self.flush_messages == Some(1) || self.flush_ms == Some(0) {
            (self.flush_messages, self.flush_ms) = (Some(1), None);
        }
        self
    }

    /// Kafka would otherwise let `acks=all` mean one replica. The brokers' own is never lowered,
    /// except to the number of replicas.
    pub(super) fn min_insync_replicas(&self) -> Option<u16> {
        let theirs = self.brokers_min_insync.map(|min| min.min(self.replicas));
        let least = theirs.max((self.replicas >= 3).then_some(2));
        least.filter(|_| !self.broker.contains_key("min.insync.replicas"))
    }

    pub(super) fn workload(&self, base: &Workload) -> Workload {
        let topic = [
            ("flush.messages", self.flush_messages),
            ("flush.ms", self.flush_ms),
            (
                "min.insync.replicas",
                self.min_insync_replicas().map(i64::from),
            ),
        ];
        let given = |(key, value): (&str, Option<i64>)| Some((key.to_owned(), value?.to_string()));
        Workload {
            rate: self.rate,
            replicas: self.replicas,
            partitions: self.partitions,
            record_size: self.record_size,
            batch_records: self.batch_records,
            consumers: base.consumers.min(self.partitions),
            topic_config: topic.into_iter().filter_map(given).collect(),
            ..base.clone()
        }
    }

    pub(super) fn policy(&self) -> String {
        match (
            self.flush_messages.map(limit_text),
            self.flush_ms.map(limit_text),
        ) {
            (None, None) => "flush=default".to_owned(),
            (Some(messages), None) => format!("flush.messages={messages}"),
            (None, Some(ms)) => format!("flush.ms={ms}"),
            (Some(messages), Some(ms)) => format!("flush.messages={messages} flush.ms={ms}"),
        }
    }

    /// Each part as `key=value`, beside its key. The two flush limits are the one part `policy`.
    pub(crate) fn parts(&self) -> Vec<(&str, String)> {
        let rate = self.rate.map_or("top".to_owned(), |rate| rate.to_string());
        let ours = [
            ("rate", rate),
            ("replicas", self.replicas.to_string()),
            ("partitions", self.partitions.to_string()),
            ("record-size", self.record_size.to_string()),
            ("batch-records", self.batch_records.to_string()),
        ];
        let brokers = self
            .broker
            .iter()
            .map(|(key, value)| (key.as_str(), value.clone()));
        let pairs = ours
            .into_iter()
            .chain(brokers)
            .chain([("acks", self.acks.to_string())]);
        let parts = pairs.map(|(key, value)| (key, format!("{key}={value}")));
        parts.chain([("policy", self.policy())]).collect()
    }
}

/// Names settings by what tells them apart.
pub(crate) struct Labels {
    shared: Vec<String>,
}

impl Labels {
    pub(crate) fn among<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Labels {
        let texts =
            |setting: &Setting| Vec::from_iter(setting.parts().into_iter().map(|part| part.1));
        let common = settings.into_iter().map(texts).reduce(|mut shared, parts| {
            shared.retain(|part| parts.contains(part));
            shared
        });
        Labels {
            shared: common.unwrap_or_default(),
        }
    }

    pub(super) fn shared(&self) -> String {
        self.shared.join(" ")
    }

    /// Never empty, so it may include the ack level or the policy that all have.
    pub(crate) fn of(&self, setting: &Setting) -> String {
        match self.without(setting, &[]) {
            label if label.is_empty() => format!("acks={} {}", setting.acks, setting.policy()),
            label => label,
        }
    }

    pub(super) fn without(&self, setting: &Setting, keys: &[&str]) -> String {
        let mut parts = setting.parts();
        parts.retain(|(key, text)| !keys.contains(key) && !self.shared.contains(text));
        Vec::from_iter(parts.into_iter().map(|part| part.1)).join(" ")
    }
}
