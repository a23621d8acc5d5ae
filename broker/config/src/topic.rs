//! Resolves a topic's own settings over the broker's.
//!
//! With neither flush key set on the topic or the broker, every record is synced before it is
//! acknowledged. Setting one of them, anywhere, leaves the other unlimited.

use std::collections::BTreeMap;
use std::time::Duration;

use penstock_engine::Compaction;
use penstock_engine::format::Compression;

use super::catalog::{self, FLUSH_MESSAGES, FLUSH_MS, FLUSH_SCHEDULER};
use super::error::{ConfigError, quote};
use super::setting::Setting;
use super::spelling;
use super::throttle::Throttled;
use super::values::{Values, number};

/// The settings in force for one topic. A limit of `None` is no limit.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub flush_messages: Option<u64>,
    pub flush_interval: Option<Duration>,
    pub segment_bytes: u32,
    pub segment_age: Duration,
    pub retention_bytes: Option<u64>,
    pub retention_age: Option<Duration>,
    pub compaction: Option<Compaction>,
    /// Whether `cleanup.policy` has `compact` and lacks `delete`.
    pub only_compacts: bool,
    /// The codec and level that batches are stored in, whatever they arrive in.
    pub compression: Option<(Compression, Option<i32>)>,
    pub index_interval_bytes: u32,
    pub max_message_bytes: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub unclean_election: bool,
    pub leader_throttled: Throttled,
    pub follower_throttled: Throttled,
    /// Whether the topic may write into the disk's reserved space, where clients' writes are
    /// refused. No setting gives this.
    pub uses_reserve: bool,
}

impl TopicConfig {
    /// Whether a record can be acknowledged before it is synced.
    pub fn is_lazy(&self) -> bool {
        self.flush_messages != Some(1) && self.flush_interval != Some(Duration::ZERO)
    }

    /// Completes "a power cut can lose ...".
    pub fn power_cut_loss(&self) -> String {
        if !self.is_lazy() {
            return "nothing that was acknowledged".to_owned();
        }
        let count = self
            .flush_messages
            .map(|limit| match limit.saturating_sub(1) {
                1 => "1 acknowledged record per partition".to_owned(),
                most => format!("up to {most} acknowledged records per partition"),
            });
        let time = self.flush_interval.map(|interval| {
            format!(
                "the last {} ms plus the time of two syncs",
                interval.as_millis()
            )
        });
        match (count, time) {
            (Some(count), Some(time)) => format!("{count}, from {time}"),
            (Some(count), None) => count,
            (None, Some(time)) => format!("what was acknowledged in {time}"),
            (None, None) => "whatever the kernel has not yet written back".to_owned(),
        }
    }
}

/// A topic's checked settings, which override the broker's.
pub(super) struct Layers<'a> {
    pub broker: &'a Values,
    own: BTreeMap<&'static str, String>,
}

impl<'a> Layers<'a> {
    /// A topic with no settings of its own.
    pub fn new(broker: &'a Values) -> Self {
        Self {
            broker,
            own: BTreeMap::new(),
        }
    }

    pub fn set(&mut self, key: &str, value: &str) -> Result<(), ConfigError> {
        let (setting, name) = catalog::by_topic_key(key).ok_or_else(|| unknown(key))?;
        let value = setting.check(name, value).map_err(ConfigError::new)?;
        self.own.insert(name.key, value);
        Ok(())
    }

    pub fn own(&self, setting: &Setting) -> Option<&String> {
        self.own.get(setting.topic?)
    }

    fn given(&self, setting: &Setting) -> Option<String> {
        self.own(setting)
            .cloned()
            .or_else(|| self.broker.given(setting))
    }

    /// What holds if neither the topic nor the broker sets it.
    pub fn default(&self, setting: &Setting) -> Option<String> {
        if setting.broker == FLUSH_MESSAGES.broker && self.given(FLUSH_MS).is_some() {
            Some(i64::MAX.to_string())
        } else if setting.broker == FLUSH_MS.broker && self.given(FLUSH_MESSAGES).is_some() {
            Some(self.broker.text(FLUSH_SCHEDULER))
        } else {
            setting.default.map(str::to_owned)
        }
    }

    /// The value in force.
    pub fn value(&self, setting: &Setting) -> Option<String> {
        self.given(setting).or_else(|| self.default(setting))
    }

    pub fn resolve(&self) -> TopicConfig {
        let text = |setting| self.value(setting).unwrap_or_default();
        let value = |setting| number(&text(setting));
        let limit = |setting| match value(setting) {
            ..0 | i64::MAX => None,
            limit => Some(limit as u64),
        };
        let deletes = self.cleans_by("delete");
        // The declared bounds make every cast exact.
        TopicConfig {
            flush_messages: limit(FLUSH_MESSAGES),
            flush_interval: limit(FLUSH_MS).map(Duration::from_millis),
            segment_bytes: value(catalog::SEGMENT_BYTES) as u32,
            segment_age: Duration::from_millis(value(catalog::SEGMENT_MS) as u64),
            retention_bytes: limit(catalog::RETENTION_BYTES).filter(|_| deletes),
            retention_age: limit(catalog::RETENTION_MS)
                .filter(|_| deletes)
                .map(Duration::from_millis),
            compaction: self.compaction(),
            only_compacts: !deletes && self.cleans_by("compact"),
            compression: self.compression(),
            index_interval_bytes: value(catalog::INDEX_INTERVAL) as u32,
            max_message_bytes: value(catalog::MESSAGE_MAX_BYTES) as usize,
            log_append_time: text(catalog::TIMESTAMP_TYPE) == "LogAppendTime",
            timestamp_before_max_ms: value(catalog::TIMESTAMP_BEFORE),
            timestamp_after_max_ms: value(catalog::TIMESTAMP_AFTER),
            leader_throttled: Throttled::parse(&text(catalog::LEADER_THROTTLE)).unwrap_or_default(),
            follower_throttled: Throttled::parse(&text(catalog::FOLLOWER_THROTTLE))
                .unwrap_or_default(),
            uses_reserve: false,
            unclean_election: text(catalog::UNCLEAN_ELECTION) == "true",
        }
    }
}

pub(super) fn unknown(key: &str) -> ConfigError {
    let keys: Vec<_> = catalog::ALL
        .iter()
        .filter_map(|setting| setting.topic)
        .collect();
    let meant = match catalog::by_broker_key(key) {
        Some((setting, _)) => setting.topic,
        None => spelling::nearest(key, &keys, std::iter::empty()),
    };
    let hint = meant
        .map(|meant| format!("; did you mean {meant}?"))
        .unwrap_or_default();
    ConfigError::new(format!("Unknown topic config name: {}{hint}", quote(key)))
}
