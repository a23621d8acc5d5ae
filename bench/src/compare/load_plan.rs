//! Describes a load, and the brokers that it needs.

use std::sync::Arc;

use super::certificate::Certificate;
use super::side::Side;
use crate::workload::{Acks, Workload};

pub(super) const RECORD_BYTES: usize = 1024;
/// Of a replicated load, which has as many brokers.
pub(super) const REPLICAS: u16 = 3;

/// A workload at its ack level. There is a broker for each replica.
#[derive(Clone)]
pub(super) struct Load {
    pub(super) workload: Workload,
    pub(super) acks: Acks,
    /// At an offered rate, how many records fall due together.
    pub(super) burst: u64,
    /// Penstock's shards, where the workload decides them.
    pub(super) shards: Option<u32>,
    /// With this, brokers are reached over TLS.
    pub(super) certificate: Option<Arc<Certificate>>,
    /// For either broker that is started for this load. The user's overrides win.
    pub(super) settings: &'static [(&'static str, &'static str)],
    /// For a Kafka that is started for this load. The user's overrides win.
    pub(super) kafka_settings: &'static [(&'static str, &'static str)],
}

impl Load {
    pub(super) fn at(&self, records_per_s: f64) -> Load {
        let mut paced = self.clone();
        paced.workload.rate = Some((records_per_s as u64).max(1));
        paced
    }

    pub(super) fn with(mut self, key: &str, value: impl ToString) -> Load {
        let settings = &mut self.workload.topic_config;
        settings.retain(|(other, _)| other != key);
        settings.push((key.to_owned(), value.to_string()));
        self
    }

    pub(super) fn synced(self) -> Load {
        self.with("flush.messages", 1)
    }

    /// With `acks=all`, on three brokers of which two must be in sync.
    pub(super) fn replicated(mut self) -> Load {
        self.workload.replicas = REPLICAS;
        self.acks = Acks::All;
        self.with("min.insync.replicas", 2)
    }

    /// An unsynced load under the flush policy that is the default of `side`.
    pub(super) fn by_default_of(&self, side: Side) -> Load {
        match side {
            Side::Penstock => self.clone().synced(),
            Side::Kafka => self.clone(),
        }
    }
}
