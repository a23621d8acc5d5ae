//! The keys of the offsets topic, in Kafka's format. Each value is described beside its type.
//!
//! A key is a 16-bit type, the group's id, and what the table adds. A value starts with its own
//! 16-bit version.
//!
//! | Type | Record | Rest of the key |
//! |---|---|---|
//! | 1 | A committed offset | Topic, partition |
//! | 2 | A classic group, whole | |
//! | 3 | A consumer group's epoch | |
//! | 5 | A member's subscription | Member id |
//! | 6 | The epoch of the target assignment | |
//! | 7 | A member's target assignment | Member id |
//! | 8 | A member's current assignment | Member id |
//! | 16 | The topics that a regular expression matches | The expression |

use crate::state_machine::codec::{Reader, Writer};
use crate::state_machine::record::RecordError;

pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// What a record is about, within its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Key<'a> {
    Offset(&'a str, i32),
    Classic,
    Consumer(ConsumerKey<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ConsumerKey<'a> {
    Epoch,
    Profile(&'a str),
    TargetEpoch,
    Target(&'a str),
    Current(&'a str),
    Pattern(&'a str),
}

impl<'a> Key<'a> {
    pub fn encode(self, group_id: &str) -> Vec<u8> {
        let (kind, name) = match self {
            Key::Offset(topic, _) => (1, Some(topic)),
            Key::Classic => (2, None),
            Key::Consumer(ConsumerKey::Epoch) => (3, None),
            Key::Consumer(ConsumerKey::Profile(member)) => (5, Some(member)),
            Key::Consumer(ConsumerKey::TargetEpoch) => (6, None),
            Key::Consumer(ConsumerKey::Target(member)) => (7, Some(member)),
            Key::Consumer(ConsumerKey::Current(member)) => (8, Some(member)),
            Key::Consumer(ConsumerKey::Pattern(pattern)) => (16, Some(pattern)),
        };
        let mut out = Writer::new(kind, false);
        out.string(group_id);
        if let Some(name) = name {
            out.string(name);
        }
        if let Key::Offset(_, partition) = self {
            out.i32(partition);
        }
        out.finish()
    }

    /// Returns the group's id too.
    pub fn decode(bytes: &'a [u8]) -> Result<(&'a str, Key<'a>), RecordError> {
        let mut input = Reader::new(bytes);
        let kind = input.i16()?;
        let group_id = input.string()?;
        let key = match kind {
            1 => Key::Offset(input.string()?, input.i32()?),
            2 => Key::Classic,
            3 => Key::Consumer(ConsumerKey::Epoch),
            5 => Key::Consumer(ConsumerKey::Profile(input.string()?)),
            6 => Key::Consumer(ConsumerKey::TargetEpoch),
            7 => Key::Consumer(ConsumerKey::Target(input.string()?)),
            8 => Key::Consumer(ConsumerKey::Current(input.string()?)),
            16 => Key::Consumer(ConsumerKey::Pattern(input.string()?)),
            other => return Err(RecordError::UnknownType(other)),
        };
        Ok((group_id, key))
    }
}
