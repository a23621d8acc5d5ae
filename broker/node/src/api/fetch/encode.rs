//! Writes a Fetch reply around its records, which stay in their files.
//!
//! `kafka-protocol` would need the records in memory, and would copy them.

use bytes::{BufMut, BytesMut};
use penstock_engine::Records;
use penstock_protocol::Head;

use super::read::Outcome;
use super::session::{FetchContext, TopicKey};
use crate::connection::{Closing, Part, Reply};
use crate::failure::Failure;

const FIRST_LOG_START_VERSION: i16 = 5;
const FIRST_STORAGE_ERROR_VERSION: i16 = 6;
const FIRST_SESSION_VERSION: i16 = 7;
const FIRST_PREFERRED_REPLICA_VERSION: i16 = 11;

/// The reply to a fetch that failed as a whole.
pub(super) fn failure<F: Clone>(head: &Head, failure: &Failure) -> Reply<F> {
    let mut writer = Writer::begin(head, 0, failure.code(), 0);
    writer.length(0);
    writer.finish()
}

pub(super) fn response<F: Clone>(
    head: &Head,
    throttle_ms: i32,
    fetch: &FetchContext,
    outcomes: &[Outcome<F>],
    committed: bool,
) -> Reply<F> {
    let all = fetch.entries.iter().zip(outcomes);
    let news: Vec<_> = all
        .filter(|((_, entry), outcome)| entry.must_be_sent(outcome))
        .map(|(((topic, index), _), outcome)| (topic, *index, outcome))
        .collect();
    let topics = || news.chunk_by(|one, next| one.0 == next.0);

    let mut writer = Writer::begin(head, throttle_ms, 0, fetch.session_id());
    writer.length(topics().count() as i32);
    for partitions in topics() {
        writer.topic(partitions[0].0);
        writer.length(partitions.len() as i32);
        for (_, index, outcome) in partitions {
            writer.partition(*index, outcome, committed);
        }
        writer.no_tags();
    }
    writer.finish()
}

struct Writer<'a, F> {
    head: &'a Head,
    bytes: BytesMut,
    /// Records, each with the length that `bytes` had where they belong.
    records: Vec<(usize, Part<F>)>,
    record_bytes: usize,
}

impl<'a, F: Clone> Writer<'a, F> {
    fn begin(head: &'a Head, throttle_ms: i32, error: i16, session_id: i32) -> Writer<'a, F> {
        let bytes = BytesMut::with_capacity(256);
        let mut writer = Writer {
            head,
            bytes,
            records: Vec::new(),
            record_bytes: 0,
        };
        writer.bytes.put_i32(0); // The size, which `finish` sets.
        writer.bytes.put_i32(head.correlation_id);
        writer.no_tags();
        writer.bytes.put_i32(throttle_ms);
        if head.version >= FIRST_SESSION_VERSION {
            writer.bytes.put_i16(error);
            writer.bytes.put_i32(session_id);
        }
        writer
    }

    fn topic(&mut self, topic: &TopicKey) {
        match topic {
            TopicKey::Id(id) => self.bytes.put_slice(id.as_bytes()),
            TopicKey::Name(name) => {
                if self.head.flexible {
                    self.length(name.len() as i32);
                } else {
                    self.bytes.put_i16(name.len() as i16);
                }
                self.bytes.put_slice(name.as_bytes());
            }
        }
    }

    fn partition(&mut self, index: i32, outcome: &Outcome<F>, committed: bool) {
        let version = self.head.version;
        let (error, [high_watermark, last_stable, log_start]) = match outcome {
            Ok(found) => (0, found.ends().map(|offset| offset.0)),
            Err(Failure::Storage) if version < FIRST_STORAGE_ERROR_VERSION => {
                (Failure::NotLeader.code(), [-1; 3])
            }
            Err(Failure::Unsettled) if version < FIRST_PREFERRED_REPLICA_VERSION => {
                (Failure::NotLeader.code(), [-1; 3])
            }
            Err(failure) => (failure.code(), [-1; 3]),
        };
        self.bytes.put_i32(index);
        self.bytes.put_i16(error);
        self.bytes.put_i64(high_watermark);
        self.bytes.put_i64(last_stable);
        if version >= FIRST_LOG_START_VERSION {
            self.bytes.put_i64(log_start);
        }
        let aborted = match outcome {
            Ok(found) if committed => Some(&found.aborted[..]),
            Err(Failure::UnknownPartition | Failure::UnknownTopicId | Failure::Denied(_)) => {
                Some(&[][..])
            }
            _ => None,
        };
        self.length(aborted.map_or(-1, |aborted| aborted.len() as i32));
        for transaction in aborted.into_iter().flatten() {
            self.bytes.put_i64(transaction.producer_id);
            self.bytes.put_i64(transaction.first_offset.0);
            self.no_tags();
        }
        if version >= FIRST_PREFERRED_REPLICA_VERSION {
            let redirect = outcome.as_ref().ok().and_then(|found| found.redirect);
            self.bytes.put_i32(redirect.map_or(-1, |node| node.0));
        }
        let records = outcome
            .as_ref()
            .ok()
            .and_then(|found| found.records.clone());
        let length = records.as_ref().map_or(0, Records::length);
        self.length(length as i32);
        let part = match records {
            Some(Records::Stored(slice)) => Some(Part::Stored(slice)),
            Some(Records::Pieces(pieces)) => Some(Part::Pieces(pieces)),
            Some(Records::Made(batch)) => {
                let (header, records) = batch.parts();
                Some(Part::Bytes([header, records].concat().into()))
            }
            None => None,
        };
        self.record_bytes += length as usize;
        self.records.extend(part.map(|it| (self.bytes.len(), it)));
        self.no_tags();
    }

    /// The length of an array or of bytes, or −1 for null.
    fn length(&mut self, length: i32) {
        if !self.head.flexible {
            return self.bytes.put_i32(length);
        }
        let mut rest = length.wrapping_add(1) as u32;
        while rest >= 0x80 {
            self.bytes.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.bytes.put_u8(rest as u8);
    }

    fn no_tags(&mut self) {
        if self.head.flexible {
            self.bytes.put_u8(0);
        }
    }

    fn finish(mut self) -> Reply<F> {
        self.no_tags();
        let Ok(size) = i32::try_from(self.bytes.len() - 4 + self.record_bytes) else {
            return Reply::Close(Closing::BadRequest("a Fetch reply would pass 2 GiB".into()));
        };
        self.bytes[..4].copy_from_slice(&size.to_be_bytes());
        let bytes = self.bytes.freeze();
        if self.records.is_empty() {
            return Reply::Bytes(bytes);
        }
        let mut parts = Vec::with_capacity(self.records.len() * 2 + 1);
        let mut from = 0;
        for (at, records) in self.records {
            parts.extend([Part::Bytes(bytes.slice(from..at)), records]);
            from = at;
        }
        parts.push(Part::Bytes(bytes.slice(from..)));
        Reply::Parts(parts)
    }
}
