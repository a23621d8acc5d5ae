//! What a batch from a producer must satisfy before it goes into a log.

use std::ops::RangeInclusive;

use super::header::{CONTROL, LOG_APPEND_TIME};
use super::{Batch, BatchError, Scratch};
use crate::Offset;

const NO_TIMESTAMP: i64 = -1;

/// A topic's rule for timestamps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rules {
    /// The producer's timestamps are kept, and must lie in this range.
    CreateTime(RangeInclusive<i64>),
    /// Every record gets this timestamp.
    LogAppendTime(i64),
}

impl Batch {
    /// Checks every record of a batch that came from a producer, and sets the header's maximum
    /// timestamp, which the time index relies on and some producers leave out.
    pub fn validate(&mut self, rules: &Rules, scratch: &mut Scratch) -> Result<(), BatchError> {
        self.validate_records(rules, false, scratch)
    }

    /// The same for a compacted topic, where every record needs a key.
    pub fn validate_keyed(
        &mut self,
        rules: &Rules,
        scratch: &mut Scratch,
    ) -> Result<(), BatchError> {
        self.validate_records(rules, true, scratch)
    }

    fn validate_records(
        &mut self,
        rules: &Rules,
        needs_keys: bool,
        scratch: &mut Scratch,
    ) -> Result<(), BatchError> {
        self.validate_header()?;
        let allowed = match rules {
            Rules::CreateTime(_) if self.header.has(LOG_APPEND_TIME) => {
                return Err(BatchError::TimestampType);
            }
            Rules::CreateTime(range) => range.clone(),
            Rules::LogAppendTime(_) => i64::MIN..=i64::MAX,
        };

        let (mut index, mut newest, mut fault) = (0, NO_TIMESTAMP, None);
        self.for_each_record(scratch, |record| {
            let timestamp = record.timestamp;
            if record.offset != Offset(index.into()) {
                fault.get_or_insert(BatchError::Invalid("offset deltas don't count up from 0"));
            } else if needs_keys && record.key.is_none() {
                fault.get_or_insert(BatchError::NullKey { index });
            } else if timestamp != NO_TIMESTAMP && !allowed.contains(&timestamp) {
                fault.get_or_insert(BatchError::Timestamp { index, timestamp });
            }
            newest = newest.max(timestamp);
            index += 1;
        })?;
        if let Some(fault) = fault {
            return Err(fault);
        }

        match *rules {
            Rules::CreateTime(_) => self.stamp(0, newest),
            Rules::LogAppendTime(now) => self.stamp(LOG_APPEND_TIME, now),
        }
        Ok(())
    }

    fn validate_header(&self) -> Result<(), BatchError> {
        let header = &self.header;
        let count = header.record_count.get();
        let broken = if header.base_offset() != Offset(0) {
            "the base offset isn't 0"
        } else if count <= 0 {
            "it holds no records"
        } else if header.last_offset_delta.get() != count - 1 {
            "the record count and the last offset delta disagree"
        } else if header.producer_id.get() >= 0 && header.base_sequence.get() < 0 {
            "it has a producer id and a negative sequence"
        } else if header.has(CONTROL) {
            "clients may not write control records"
        } else if self.is_transactional() && self.producer().is_none() {
            "it is transactional and has no producer id"
        } else {
            return Ok(());
        };
        Err(BatchError::Invalid(broken))
    }

    fn stamp(&mut self, flag: i16, max_timestamp: i64) {
        let header = &mut self.header;
        let attributes = header.attributes.get() | flag;
        if (header.attributes.get(), header.max_timestamp.get()) != (attributes, max_timestamp) {
            header.attributes.set(attributes);
            header.max_timestamp.set(max_timestamp);
            header.checksum.set(header.checksum_with(&self.records));
        }
    }
}
