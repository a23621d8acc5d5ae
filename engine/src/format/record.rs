//! One record inside a batch.
//!
//! A record is its length, an unused attribute byte, a timestamp delta, an offset delta, a key, a
//! value and a list of headers. Every number is a zigzag varint, and a length of −1 means null.

use super::BatchError;
use crate::Offset;

const CUT_SHORT: BatchError = BatchError::Invalid("a record is missing or cut short");

/// A view of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<'a> {
    /// The record's place in its partition.
    pub offset: Offset,
    /// Milliseconds since 1970, or −1 for none.
    pub timestamp: i64,
    /// The key, unless it is null.
    pub key: Option<&'a [u8]>,
    /// The value, unless it is null.
    pub value: Option<&'a [u8]>,
    /// The headers after their count, already checked.
    headers: &'a [u8],
}

/// A header's key, and its value unless that is null.
pub(super) type RecordHeader<'a> = (&'a [u8], Option<&'a [u8]>);

impl<'a> Record<'a> {
    /// The headers in order. A key may come more than once.
    pub fn headers(&self) -> impl Iterator<Item = RecordHeader<'a>> + use<'a> {
        let mut rest = self.headers;
        std::iter::from_fn(move || Some((nullable(&mut rest).ok()??, nullable(&mut rest).ok()?)))
    }
}

/// Takes one record off `bytes`.
pub(super) fn parse<'a>(
    bytes: &mut &'a [u8],
    base_offset: Offset,
    base_timestamp: i64,
) -> Result<Record<'a>, BatchError> {
    let mut body = nullable(bytes)?.ok_or(BatchError::Invalid("a record's length is negative"))?;
    let body = &mut body;
    body.split_off_first().ok_or(CUT_SHORT)?;
    let mut record = Record {
        timestamp: base_timestamp.wrapping_add(varlong(body)?),
        offset: base_offset + varint(body)?.into(),
        key: nullable(body)?,
        value: nullable(body)?,
        headers: &[],
    };
    let headers = varint(body)?;
    record.headers = body;
    if headers < 0 {
        return Err(BatchError::Invalid("a record's header count is negative"));
    }
    for _ in 0..headers {
        nullable(body)?.ok_or(BatchError::Invalid("a record header's key is null"))?;
        nullable(body)?;
    }
    if body.is_empty() {
        Ok(record)
    } else {
        Err(BatchError::Invalid("a record is longer than its fields"))
    }
}

fn nullable<'a>(bytes: &mut &'a [u8]) -> Result<Option<&'a [u8]>, BatchError> {
    match usize::try_from(varint(bytes)?) {
        Ok(length) => bytes.split_off(..length).map(Some).ok_or(CUT_SHORT),
        Err(_) => Ok(None),
    }
}

fn varint(bytes: &mut &[u8]) -> Result<i32, BatchError> {
    i32::try_from(zigzag::<5>(bytes)?).map_err(|_| BatchError::Invalid("a varint is too large"))
}

fn varlong(bytes: &mut &[u8]) -> Result<i64, BatchError> {
    zigzag::<10>(bytes)
}

fn zigzag<const MAX_BYTES: usize>(bytes: &mut &[u8]) -> Result<i64, BatchError> {
    let mut value = 0u64;
    for index in 0..MAX_BYTES {
        let byte = *bytes.split_off_first().ok_or(CUT_SHORT)?;
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Ok((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    Err(BatchError::Invalid("a varint is too long"))
}

/// Appends a record.
pub(super) fn encode(
    out: &mut Vec<u8>,
    timestamp_delta: i64,
    offset_delta: i32,
    key: Option<&[u8]>,
    value: Option<&[u8]>,
    headers: &[RecordHeader],
) {
    let length = |field: Option<&[u8]>| field.map_or(-1, |bytes| bytes.len() as i64);
    let numbers = [
        timestamp_delta,
        offset_delta.into(),
        length(key),
        length(value),
        headers.len() as i64,
    ];
    let mut tail = Vec::new();
    for field in headers.iter().flat_map(|&(key, value)| [Some(key), value]) {
        put_varlong(&mut tail, length(field));
        tail.extend_from_slice(field.unwrap_or_default());
    }
    let key = key.unwrap_or_default();
    let value = value.unwrap_or_default();
    let size =
        1 + numbers.map(varlong_size).iter().sum::<usize>() + key.len() + value.len() + tail.len();

    out.reserve(size + 5);
    put_varlong(out, size as i64);
    out.push(0);
    for (number, then) in numbers.into_iter().zip([&[], &[], key, value, &tail[..]]) {
        put_varlong(out, number);
        out.extend_from_slice(then);
    }
}

fn to_zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

fn varlong_size(value: i64) -> usize {
    (to_zigzag(value) | 1).ilog2() as usize / 7 + 1
}

fn put_varlong(out: &mut Vec<u8>, value: i64) {
    let mut rest = to_zigzag(value);
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}
