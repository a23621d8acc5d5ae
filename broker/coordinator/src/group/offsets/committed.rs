//! One committed offset, and its record.
//!
//! The value is Kafka's `OffsetCommitValue`. Version 4 holds the offset, leader epoch, metadata,
//! commit time and, tagged, the topic's id. A commit with a retention of its own needs version 1:
//! the offset, metadata, commit time and expiry time.

use uuid::Uuid;

use crate::state_machine::codec::{Reader, Writer};
use crate::state_machine::record::RecordError;

#[derive(Clone, Debug, PartialEq)]
pub(in crate::group) struct Committed {
    pub offset: i64,
    pub(super) leader_epoch: i32,
    pub(super) metadata: Box<str>,
    pub(super) commit_ms: i64,
    pub(super) expire_ms: Option<i64>,
    /// Nil after the replay of a version that lacks it, until the topic is next looked up.
    pub(super) topic_id: Uuid,
}

impl Committed {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = match self.expire_ms {
            Some(_) => Writer::new(1, false),
            None => Writer::new(4, true),
        };
        out.i64(self.offset);
        if self.expire_ms.is_none() {
            out.i32(self.leader_epoch);
        }
        out.string(&self.metadata);
        out.i64(self.commit_ms);
        match self.expire_ms {
            Some(expire_ms) => out.i64(expire_ms),
            None => out.end_with_tag(|out| out.uuid(self.topic_id)),
        }
        out.finish()
    }

    pub fn decode(value: &[u8]) -> Result<Committed, RecordError> {
        let (mut input, version) = Reader::value(value, 0..=4, 4)?;
        Ok(Committed {
            offset: input.i64()?,
            leader_epoch: if version >= 3 { input.i32()? } else { -1 },
            metadata: input.string()?.into(),
            commit_ms: input.i64()?,
            expire_ms: (version == 1).then(|| input.i64()).transpose()?,
            topic_id: (input.end()?).map_or(Ok(Uuid::nil()), |mut tagged| tagged.uuid())?,
        })
    }
}
