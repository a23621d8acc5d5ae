//! The two protocols between brokers, and how a connection's ends settle on a version.
//!
//! The hello and the listener's answer each have the sender's oldest and newest version, as two
//! big-endian `u16`s. Both ends use the highest that they share.

use penstock_protocol::{VERSION_WITHOUT_RANGE, VersionRange};

use crate::connection::Closing;

const VERSIONS: VersionRange = VersionRange { min: 2, max: 2 };
pub(super) const RANGE_BYTES: usize = 4;

/// What a connection between brokers carries, as its hello says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProtocolKind {
    Replication,
    Transactions,
}

impl ProtocolKind {
    fn name(self) -> &'static str {
        match self {
            ProtocolKind::Replication => "replication",
            ProtocolKind::Transactions => "transaction",
        }
    }

    pub(super) fn magic(self) -> &'static [u8] {
        match self {
            ProtocolKind::Replication => b"\xff\xffPSRP",
            ProtocolKind::Transactions => b"\xff\xffPSTX",
        }
    }

    /// The protocol that a hello names, and the rest of the frame. `None` if it is no hello.
    pub(super) fn split(frame: &[u8]) -> Option<(ProtocolKind, &[u8])> {
        [ProtocolKind::Replication, ProtocolKind::Transactions]
            .into_iter()
            .find_map(|kind| Some((kind, frame.strip_prefix(kind.magic())?)))
    }
}

/// A protocol, at the version that the two ends of a connection have settled on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Protocol {
    pub kind: ProtocolKind,
    pub version: u32,
}

impl Protocol {
    /// Settles with the peer whose range of versions `bytes` begin with.
    pub fn settle(kind: ProtocolKind, bytes: &[u8]) -> Result<Protocol, Closing> {
        let short = || Closing::BadRequest("malformed replication frame: no versions".to_owned());
        match VERSIONS.settle(read_range(bytes).ok_or_else(short)?, kind.name()) {
            Ok(version) => Ok(Protocol { kind, version }),
            Err(cause) => Err(Closing::BadRequest(cause.to_string())),
        }
    }

    /// The listener's answer to a hello with which it shares no version: its own range alone, so
    /// that the caller can name both.
    pub fn refusal(hello: &[u8]) -> Option<Vec<u8>> {
        let (kind, rest) = ProtocolKind::split(hello)?;
        let settled = VERSIONS.settle(read_range(rest)?, kind.name());
        settled.is_err().then(own_range)
    }
}

pub(super) fn own_range() -> Vec<u8> {
    let range = [VERSIONS.min, VERSIONS.max];
    range.map(|version| (version as u16).to_be_bytes()).concat()
}

fn read_range(bytes: &[u8]) -> Option<VersionRange> {
    let read = |at: usize| Some(u16::from_be_bytes(*bytes.get(at..)?.first_chunk()?).into());
    let min: u32 = read(0)?;
    let max = match min {
        VERSION_WITHOUT_RANGE => min,
        _ => read(2)?,
    };
    Some(VersionRange { min, max })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_is_refused_by_both_ranges_unless_they_overlap() {
        let kind = ProtocolKind::Replication;
        let hello = |range: &[u8]| [kind.magic(), range].concat();
        let later = b"\0\x02\0\x09";
        assert_eq!(Protocol::settle(kind, later).unwrap().version, VERSIONS.max);
        assert_eq!(Protocol::refusal(&hello(later)), None);

        for (range, theirs) in [
            (b"\0\x08\0\x09", "versions 8 to 9"),
            (b"\0\x01\x01c", "version 1"),
        ] {
            let refusal = Protocol::settle(kind, range).unwrap_err().to_string();
            let both = format!("{theirs} of the replication protocol, and this node {VERSIONS}");
            assert!(refusal.contains(&both), "{refusal}");
            assert_eq!(Protocol::refusal(&hello(range)), Some(own_range()));
        }
        for length in 0..RANGE_BYTES {
            Protocol::settle(kind, &later[..length]).unwrap_err();
        }
    }
}
