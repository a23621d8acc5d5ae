//! Checks a partition's batch against its topic's settings.

use bytes::Bytes;
use penstock_config::TopicConfig;
use penstock_engine::format::{Batch, BatchError, Compression, Rules};

use super::pending::{Pending, ResponseIndex};
use crate::env::Env;
use crate::failure::Failure;

const FIRST_ZSTD_VERSION: i16 = 7;

/// The one batch that a request has for a partition.
pub(super) fn only_batch(
    mut records: Bytes,
    version: i16,
    config: &TopicConfig,
) -> Result<Batch, Failure> {
    let not_one = BatchError::Invalid("a partition's records must be exactly one whole batch");
    if records.len() > config.max_message_bytes {
        return Err(Failure::BatchTooLarge {
            size: records.len(),
            limit: config.max_message_bytes,
        });
    }
    let batch = Batch::split(&mut records)?
        .filter(|_| records.is_empty())
        .ok_or(not_one)?;
    if batch.compression()? == Compression::Zstd && version < FIRST_ZSTD_VERSION {
        Err(Failure::ZstdTooEarly)
    } else {
        Ok(batch)
    }
}

/// Checks a batch's records, and gives it as the topic stores it.
pub(super) fn validate<E: Env>(
    mut batch: Batch,
    config: &TopicConfig,
    pending: &Pending<E>,
    at: ResponseIndex,
) -> Result<Batch, Failure> {
    let rules = rules(config, pending.context.env().unix_ms());
    let scratch = &mut *pending.context.scratch.borrow_mut();
    let needs_keys = config.compaction.is_some();
    let validated = match needs_keys {
        true => batch.validate_keyed(&rules, scratch),
        false => batch.validate(&rules, scratch),
    };
    if let Err(BatchError::Timestamp { .. } | BatchError::NullKey { .. }) = validated {
        let topic = &mut pending.response.borrow_mut().responses[at.topic];
        topic.partition_responses[at.partition].record_errors =
            (pending.bad_records).name(&batch, &rules, needs_keys, scratch);
    }
    validated?;
    if let Some(compression) = config.compression {
        batch = batch.recompressed(compression, scratch)?;
    }
    let size = batch.size();
    let limit = config.max_message_bytes;
    if size > limit {
        return Err(Failure::BatchTooLarge { size, limit });
    }
    Ok(batch)
}

fn rules(config: &TopicConfig, now_ms: i64) -> Rules {
    if config.log_append_time {
        return Rules::LogAppendTime(now_ms);
    }
    let earliest = now_ms.saturating_sub(config.timestamp_before_max_ms);
    Rules::CreateTime(earliest..=now_ms.saturating_add(config.timestamp_after_max_ms))
}
