//! The settings that a sweep measures, and the load and times that all its runs share.

use std::time::Duration;

use super::setting::{Setting, whole};
use crate::workload::Workload;

pub(super) const SINGLE_KEYS: [&str; 12] = [
    "repeats",
    "duration",
    "warmup",
    "time-limit",
    "p99",
    "producers",
    "consumers",
    "threads",
    "linger",
    "keys",
    "max-disk",
    "power-cut",
];

/// A scenario with its defaults filled in and its lists crossed.
pub(super) struct Plan {
    pub(super) settings: Vec<Setting>,
    pub(super) base: Workload,
    pub(super) repeats: u32,
    pub(super) time_limit: Option<Duration>,
    pub(super) p99: Option<Duration>,
    pub(super) cuts_power: bool,
}

impl Default for Plan {
    fn default() -> Plan {
        Plan {
            settings: Vec::new(),
            base: Workload {
                duration: Duration::from_secs(3),
                latency_at: 0,
                ..Workload::default()
            },
            repeats: 3,
            time_limit: None,
            p99: None,
            cuts_power: false,
        }
    }
}

impl Plan {
    /// Has no setting go below the brokers' `min.insync.replicas`.
    pub(super) fn keep_min_insync(&mut self, theirs: Option<&String>) {
        let theirs = theirs.and_then(|text| text.parse().ok());
        for setting in &mut self.settings {
            setting.brokers_min_insync = theirs.filter(|min| *min > 1);
        }
    }

    pub(super) fn set(&mut self, key: &str, text: &str) -> Result<(), String> {
        let time =
            || humantime::parse_duration(text).map_err(|_| "expected a time, such as 5ms or 2s");
        match key {
            "repeats" => self.repeats = whole(text)?,
            "duration" => self.base.duration = time()?,
            "warmup" => self.base.warmup = time()?,
            "time-limit" => self.time_limit = Some(time()?),
            "p99" => self.p99 = Some(time()?),
            "producers" => self.base.producers = whole(text)?,
            "consumers" => self.base.consumers = whole(text)?,
            "threads" => self.base.threads = whole(text)?,
            "linger" => self.base.linger = time()?,
            "keys" => self.base.keys = whole(text)?,
            "max-disk" => self.base.max_disk = text.parse::<bytesize::ByteSize>()?.0,
            "power-cut" => {
                let choice = text.to_ascii_lowercase().parse();
                self.cuts_power = choice.map_err(|_| "expected true or false")?;
            }
            _ => unreachable!("{key} is not among the single keys"),
        }
        Ok(())
    }
}
