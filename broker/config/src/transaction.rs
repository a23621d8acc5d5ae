//! The settings of transactions.

use std::time::Duration;

use super::catalog::*;
use super::values::Values;

#[derive(Clone, Debug)]
pub struct TransactionSettings {
    pub partitions: i32,
    /// `None` is the smaller of 3 and the number of brokers.
    pub replication_factor: Option<i16>,
    pub min_isr: i32,
    pub segment_bytes: u32,
    pub max_timeout_ms: i32,
    pub id_expiration_ms: i64,
    /// For each partition of the transactions topic.
    pub max_ids: usize,
    /// How long a request waits for the markers of the transaction before it. The other waits
    /// between brokers are multiples of this.
    pub patience: Duration,
}

impl TransactionSettings {
    /// How long a coordinator's records or a marker may take to be committed.
    pub fn write_timeout(&self) -> Duration {
        self.patience * 5
    }
}

pub(super) fn resolve(values: &Values) -> TransactionSettings {
    // The declared bounds make every cast exact.
    TransactionSettings {
        partitions: values.number(TRANSACTION_PARTITIONS) as i32,
        replication_factor: values.given_number(TRANSACTION_REPLICAS).map(|n| n as i16),
        min_isr: values.number(TRANSACTION_MIN_ISR) as i32,
        segment_bytes: values.number(TRANSACTION_SEGMENT_BYTES) as u32,
        max_timeout_ms: values.number(TRANSACTION_MAX_TIMEOUT) as i32,
        id_expiration_ms: values.number(TRANSACTIONAL_ID_EXPIRATION),
        max_ids: values.size(MAX_TRANSACTIONAL_IDS),
        patience: Duration::from_secs(1),
    }
}
