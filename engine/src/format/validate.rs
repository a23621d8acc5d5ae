//! What a batch from a producer must satisfy before it goes into a log.

use std::ops::RangeInclusive;

use super::compression::{Framing, check_lz4_frame};
use super::header::{CONTROL, LOG_APPEND_TIME};
use super::{Batch, BatchError, Compression, Record, Scratch};
use crate::Offset;

const NO_TIMESTAMP: i64 = -1;
/// The level for compressing a batch anew. It is no less than clients' default for gzip or zstd, so
/// that the batch doesn't outgrow its size limit.
const USUAL_LEVEL: i32 = 6;

/// A topic's rule for timestamps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Rules {
    /// The producer's timestamps are kept, and must lie in this range.
    CreateTime(RangeInclusive<i64>),
    /// Every record gets this timestamp.
    LogAppendTime(i64),
}

impl Rules {
    /// What is wrong with one record, if anything.
    fn fault_of(&self, record: &Record<'_>, index: i32, needs_key: bool) -> Option<BatchError> {
        let timestamp = record.timestamp;
        let is_timely = match self {
            Rules::CreateTime(allowed) => timestamp == NO_TIMESTAMP || allowed.contains(&timestamp),
            Rules::LogAppendTime(_) => true,
        };
        if needs_key && record.key.is_none() {
            Some(BatchError::NullKey { index })
        } else {
            (!is_timely).then_some(BatchError::Timestamp { index, timestamp })
        }
    }
}

impl Batch {
    /// Checks every record of a batch that came from a producer, and sets the header's maximum
    /// timestamp, which the time index relies on and some producers leave out. Records in a
    /// framing that only some clients can read are compressed anew.
    pub fn validate(&mut self, rules: &Rules, scratch: &mut Scratch) -> Result<(), BatchError> {
        self.validate_records(rules, false, scratch)
    }

    /// Like [`Batch::validate`], for a compacted topic, where every record needs a key.
    pub fn validate_keyed(
        &mut self,
        rules: &Rules,
        scratch: &mut Scratch,
    ) -> Result<(), BatchError> {
        self.validate_records(rules, true, scratch)
    }

    /// Calls `visit` with the [`BatchError::Timestamp`] or [`BatchError::NullKey`] of every record
    /// that has one. Validation reports only one such error for the batch.
    pub fn for_each_bad_record(
        &self,
        rules: &Rules,
        needs_keys: bool,
        scratch: &mut Scratch,
        mut visit: impl FnMut(BatchError),
    ) -> Result<(), BatchError> {
        let mut index = 0;
        self.for_each_record(scratch, |record| {
            if let Some(fault) = rules.fault_of(&record, index, needs_keys) {
                visit(fault);
            }
            index += 1;
        })
    }

    fn validate_records(
        &mut self,
        rules: &Rules,
        needs_keys: bool,
        scratch: &mut Scratch,
    ) -> Result<(), BatchError> {
        self.validate_header()?;
        if matches!(rules, Rules::CreateTime(_)) && self.header.has(LOG_APPEND_TIME) {
            return Err(BatchError::TimestampType);
        }
        let codec = self.compression()?;
        if codec == Compression::Lz4 {
            check_lz4_frame(&self.records)?;
        }
        let records = scratch.decompress(codec, &self.records)?;

        let mut index = 0;
        let mut newest = NO_TIMESTAMP;
        let mut is_in_order = true;
        let mut untimely = None;
        let mut keyless = None;
        self.for_each_record_in(records.plain, |record| {
            is_in_order &= record.offset == Offset(index.into());
            match rules.fault_of(&record, index, needs_keys) {
                Some(fault @ BatchError::NullKey { .. }) => _ = keyless.get_or_insert(fault),
                Some(fault) => _ = untimely.get_or_insert(fault),
                None => {}
            }
            newest = newest.max(record.timestamp);
            index += 1;
        })?;
        // For a batch with both faults, Kafka reports the timestamp.
        if let Some(fault) = untimely.or(keyless) {
            return Err(fault);
        } else if !is_in_order {
            return Err(BatchError::Invalid("offset deltas don't count up from 0"));
        }
        if records.framing == Framing::Unusual {
            *self = Batch::compressing(self.header, records.plain, codec, Some(USUAL_LEVEL))?;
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
