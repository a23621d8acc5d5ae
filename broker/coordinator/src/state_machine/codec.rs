//! Kafka's primitive types, in its fixed-width and its flexible encoding.
//!
//! Reading borrows from its input and trusts no length in it.

use std::ops::RangeInclusive;

use uuid::Uuid;

use super::record::RecordError;

type Result<T> = std::result::Result<T, RecordError>;

pub struct Writer {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Writer {
    /// Starts a key with its type, or a value with its version.
    pub fn new(version: i16, flexible: bool) -> Writer {
        let mut bytes = Vec::with_capacity(64);
        bytes.extend(version.to_be_bytes());
        Writer { bytes, flexible }
    }

    pub fn finish(self) -> Vec<u8> {
        self.bytes
    }

    pub fn i8(&mut self, value: i8) {
        self.bytes.extend(value.to_be_bytes());
    }

    pub fn i16(&mut self, value: i16) {
        self.bytes.extend(value.to_be_bytes());
    }

    pub fn i32(&mut self, value: i32) {
        self.bytes.extend(value.to_be_bytes());
    }

    pub fn i64(&mut self, value: i64) {
        self.bytes.extend(value.to_be_bytes());
    }

    pub fn uuid(&mut self, value: Uuid) {
        self.bytes.extend(value.as_bytes());
    }

    fn varint(&mut self, mut value: usize) {
        while value >= 0x80 {
            self.bytes.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.bytes.push(value as u8);
    }

    /// The length of an array or of bytes.
    pub fn count(&mut self, count: usize) {
        if self.flexible {
            self.varint(count + 1);
        } else {
            self.i32(count as i32);
        }
    }

    pub fn bytes(&mut self, value: &[u8]) {
        self.count(value.len());
        self.bytes.extend_from_slice(value);
    }

    pub fn string(&mut self, value: &str) {
        self.nullable(Some(value));
    }

    pub fn nullable(&mut self, value: Option<&str>) {
        if self.flexible {
            self.varint(value.map_or(0, |value| value.len() + 1));
        } else {
            let length = value.map_or(Ok(-1), |value| i16::try_from(value.len()));
            let length = length.expect("a string's length is checked before it is kept");
            self.bytes.extend(length.to_be_bytes());
        }
        self.bytes.extend(value.unwrap_or_default().as_bytes());
    }

    /// Ends a structure that has no tagged field.
    pub fn end(&mut self) {
        if self.flexible {
            self.varint(0);
        }
    }

    /// Ends a flexible structure with its field of tag 0.
    pub fn end_with_tag(&mut self, write: impl FnOnce(&mut Writer)) {
        let mut field = Writer {
            bytes: Vec::new(),
            flexible: true,
        };
        write(&mut field);
        self.end_with_tags(&[(0, field.bytes)]);
    }

    /// Ends a flexible structure with its tagged fields, which must be in order.
    pub fn end_with_tags(&mut self, fields: &[(usize, Vec<u8>)]) {
        self.varint(fields.len());
        for (tag, bytes) in fields {
            self.varint(*tag);
            self.varint(bytes.len());
            self.bytes.extend(bytes);
        }
    }
}

pub struct Reader<'a> {
    rest: &'a [u8],
    flexible: bool,
}

impl<'a> Reader<'a> {
    pub fn new(rest: &'a [u8]) -> Reader<'a> {
        let flexible = false;
        Reader { rest, flexible }
    }

    /// Opens a value, and returns its version too.
    pub fn value(
        bytes: &'a [u8],
        known: RangeInclusive<i16>,
        first_flexible: i16,
    ) -> Result<(Reader<'a>, i16)> {
        let mut input = Reader::new(bytes);
        let version = input.i16()?;
        if !known.contains(&version) {
            return Err(RecordError::UnknownVersion(version));
        }
        input.flexible = version >= first_flexible;
        Ok((input, version))
    }

    fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(RecordError::Truncated)
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (first, rest) = (self.rest.split_first_chunk()).ok_or(RecordError::Truncated)?;
        self.rest = rest;
        Ok(*first)
    }

    pub fn i8(&mut self) -> Result<i8> {
        self.fixed().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid> {
        self.fixed().map(Uuid::from_bytes)
    }

    fn varint(&mut self) -> Result<usize> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Malformed("length"))
    }

    /// The length of an array or of bytes. Null is empty.
    fn count(&mut self) -> Result<usize> {
        Ok(if self.flexible {
            self.varint()?.saturating_sub(1)
        } else {
            self.i32()?.max(0) as usize
        })
    }

    pub fn array<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        (0..self.count()?).map(|_| item(self)).collect()
    }

    pub fn bytes(&mut self) -> Result<&'a [u8]> {
        let count = self.count()?;
        self.take(count)
    }

    pub fn string(&mut self) -> Result<&'a str> {
        self.nullable()?.ok_or(RecordError::Malformed("string"))
    }

    pub fn nullable(&mut self) -> Result<Option<&'a str>> {
        let length = if self.flexible {
            self.varint()?.checked_sub(1)
        } else {
            usize::try_from(self.i16()?).ok()
        };
        let Some(length) = length else {
            return Ok(None);
        };
        match str::from_utf8(self.take(length)?) {
            Ok(text) if length <= i16::MAX as usize => Ok(Some(text)),
            _ => Err(RecordError::Malformed("string")),
        }
    }

    /// Ends a structure, and returns its field of tag 0 if it has one.
    pub fn end(&mut self) -> Result<Option<Reader<'a>>> {
        let mut first = None;
        self.end_with_tags(|tag, field| {
            if tag == 0 {
                first = Some(field);
            }
            Ok(())
        })?;
        Ok(first)
    }

    /// Ends a structure, and passes on each of its tagged fields.
    pub fn end_with_tags(
        &mut self,
        mut field: impl FnMut(usize, Reader<'a>) -> Result<()>,
    ) -> Result<()> {
        let fields = if self.flexible { self.varint()? } else { 0 };
        for _ in 0..fields {
            let tag = self.varint()?;
            let size = self.varint()?;
            let rest = self.take(size)?;
            let flexible = true;
            field(tag, Reader { rest, flexible })?;
        }
        Ok(())
    }
}
