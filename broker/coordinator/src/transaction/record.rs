//! The records of the transactions topic, in Kafka's format.
//!
//! The key is type 0 and the transactional id. The value is version 1 of `TransactionLogValue`:
//! the producer id and epoch, timeout, state, partitions, and times of the last update and the
//! transaction's start. Then come tagged fields:
//!
//! | Tag | Field |
//! |---|---|
//! | 0 | The former producer id, if it was another |
//! | 2 | 2 if the decision raised the epoch |
//! | 10000 | The former epoch. Kafka keeps this only in memory, and its tools skip the tag. |

use super::entry::{Entry, Name, State};
use crate::state_machine::codec::{Reader, Writer};
use crate::state_machine::record::{Producer, Record, RecordError};

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

const FORMER_ID: usize = 0;
const TRANSACTION_VERSION: usize = 2;
const FORMER_EPOCH: usize = 10_000;

pub(super) fn encode(id: &str, entry: Option<&Entry>) -> Record {
    let mut key = Writer::new(0, false);
    key.string(id);
    Record {
        key: key.finish(),
        value: entry.map(encode_value),
    }
}

fn encode_value(entry: &Entry) -> Vec<u8> {
    let mut out = Writer::new(1, true);
    out.i64(entry.producer.id);
    out.i16(entry.producer.epoch);
    out.i32(entry.timeout_ms);
    out.i8(entry.state.number() as i8);
    if entry.state == State::Empty {
        out.nullable(None);
    } else {
        out.count(entry.partitions.len());
    }
    for (topic, indexes) in &entry.partitions {
        out.string(topic);
        out.count(indexes.len());
        indexes.iter().for_each(|index| out.i32(*index));
        out.end();
    }
    out.i64(entry.update_ms);
    out.i64(entry.start_ms);

    let mut tagged: Vec<(usize, Vec<u8>)> = Vec::new();
    if let Some(former) = entry.former.filter(|it| it.id != entry.producer.id) {
        tagged.push((FORMER_ID, former.id.to_be_bytes().into()));
    }
    if entry.bumped {
        tagged.push((TRANSACTION_VERSION, 2i16.to_be_bytes().into()));
    }
    if let Some(former) = entry.former {
        tagged.push((FORMER_EPOCH, former.epoch.to_be_bytes().into()));
    }
    out.end_with_tags(&tagged);
    out.finish()
}

pub(super) fn decode(
    key: &[u8],
    value: Option<&[u8]>,
) -> Result<(Name, Option<Entry>), RecordError> {
    let mut key = Reader::new(key);
    match key.i16()? {
        0 => Ok((key.string()?.into(), value.map(decode_value).transpose()?)),
        other => Err(RecordError::UnknownType(other)),
    }
}

fn decode_value(value: &[u8]) -> Result<Entry, RecordError> {
    let (mut input, _) = Reader::value(value, 0..=1, 1)?;
    let producer = Producer {
        id: input.i64()?,
        epoch: input.i16()?,
    };
    let timeout_ms = input.i32()?;
    let state = State::ALL.get(usize::from(input.i8()? as u8));
    let topic = |input: &mut Reader<'_>| {
        let topic = (Name::from(input.string()?), input.array(Reader::i32)?);
        input.end()?;
        Ok(topic)
    };
    let mut entry = Entry {
        producer,
        former: None,
        timeout_ms,
        state: state.ok_or(RecordError::Malformed("state"))?.0,
        bumped: false,
        partitions: input.array(topic)?,
        update_ms: input.i64()?,
        start_ms: input.i64()?,
    };
    let mut former_id = producer.id;
    let mut former_epoch = None;
    input.end_with_tags(|tag, mut field| {
        match tag {
            FORMER_ID => former_id = field.i64()?,
            TRANSACTION_VERSION => entry.bumped = field.i16()? >= 2,
            FORMER_EPOCH => former_epoch = Some(field.i16()?),
            _ => {}
        }
        Ok(())
    })?;
    entry.former = former_epoch.map(|epoch| Producer {
        id: former_id,
        epoch,
    });
    Ok(entry)
}
