//! The envelope of the files that stand beside a log's segments.
//!
//! | Bytes | Field |
//! |---|---|
//! | 4 | what the file is, in ASCII |
//! | 4 | format version, big-endian |
//! | … | the value, in [postcard](https://postcard.jamesmunns.com/wire-format)'s encoding |
//! | 4 | CRC-32C of all the above, big-endian |

use std::borrow::Cow;

use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::checksum::crc32c;

/// Why a side file's bytes give no value.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Unreadable {
    Damaged,
    Version(u32),
}

pub(crate) trait SideFile: Serialize + DeserializeOwned {
    const KIND: [u8; 4];
    const VERSION: u32;

    /// Whether the value keeps the invariants that its users rely on. A checksum shows only that
    /// the bytes are the writer's, and the writer may be a faulty peer or tool.
    fn is_sound(&self) -> bool {
        true
    }

    /// The value of an earlier version in this version's encoding, if that version can be read.
    fn migrate(_version: u32, _value: &[u8]) -> Option<Vec<u8>> {
        None
    }

    fn encode(&self) -> Bytes {
        debug_assert!(self.is_sound(), "this would be read back as damaged");
        let envelope = [Self::KIND, Self::VERSION.to_be_bytes()].concat();
        let mut bytes = postcard::to_extend(self, envelope).expect("plain data serializes");
        bytes.extend(crc32c(&bytes).to_be_bytes());
        bytes.into()
    }

    fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        let (version, value) = open(bytes, Self::KIND).ok_or(Unreadable::Damaged)?;
        let value = match version == Self::VERSION {
            true => Cow::Borrowed(value),
            false => Cow::Owned(Self::migrate(version, value).ok_or(Unreadable::Version(version))?),
        };
        let value = postcard::from_bytes(&value).ok().filter(Self::is_sound);
        value.ok_or(Unreadable::Damaged)
    }

    /// The value of this version that `bytes` begin with, whatever follows its checksum.
    fn decode_prefix(bytes: &[u8]) -> Option<Self> {
        let value = bytes.get(Self::KIND.len() + size_of::<u32>()..)?;
        let (_, rest) = postcard::take_from_bytes::<Self>(value).ok()?;
        let after_checksum = rest.get(size_of::<u32>()..)?;
        Self::decode(&bytes[..bytes.len() - after_checksum.len()]).ok()
    }
}

fn open(bytes: &[u8], kind: [u8; 4]) -> Option<(u32, &[u8])> {
    let (checked, checksum) = bytes.split_last_chunk()?;
    let (version, value) = checked.strip_prefix(&kind)?.split_first_chunk()?;
    (crc32c(checked) == u32::from_be_bytes(*checksum))
        .then_some((u32::from_be_bytes(*version), value))
}
