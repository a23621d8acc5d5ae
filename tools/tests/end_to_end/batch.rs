//! Writes and reads v2 record batches, sharing no code with the broker.
//!
//! Every header field can be set, so a batch can be wrong in exactly one way under a good CRC.

use std::io::{Read, Write};

use bytes::{Buf, BufMut, Bytes};

pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub const CONTROL: i16 = 1 << 5;
const CODEC_BITS: i16 = 0b111;

/// The base offset and the length, which the length leaves out.
const PREFIX_BYTES: usize = 12;
const XERIAL_HEADER: &[u8] = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    Plain,
    Gzip,
    /// One bare block, as librdkafka writes it.
    Snappy,
    /// Length-prefixed blocks after a header, as the Java client writes it.
    SnappyXerial,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Codec; 6] = [
        Codec::Plain,
        Codec::Gzip,
        Codec::Snappy,
        Codec::SnappyXerial,
        Codec::Lz4,
        Codec::Zstd,
    ];

    fn id(self) -> i16 {
        match self {
            Codec::Plain => 0,
            Codec::Gzip => 1,
            Codec::Snappy | Codec::SnappyXerial => 2,
            Codec::Lz4 => 3,
            Codec::Zstd => 4,
        }
    }

    fn of(attributes: i16, payload: &[u8]) -> Codec {
        let by_id = Codec::ALL
            .into_iter()
            .find(|codec| codec.id() == attributes & CODEC_BITS);
        match by_id.unwrap() {
            Codec::Snappy if payload.starts_with(XERIAL_HEADER) => Codec::SnappyXerial,
            codec => codec,
        }
    }

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Codec::Plain => plain.to_vec(),
            Codec::Gzip => {
                let mut encoder =
                    flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Codec::SnappyXerial => {
                let mut out = XERIAL_HEADER.to_vec();
                for block in plain
                    .chunks(32 * 1024)
                    .map(|block| Codec::Snappy.compress(block))
                {
                    out.put_u32(block.len() as u32);
                    out.extend(block);
                }
                out
            }
            Codec::Lz4 => {
                let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Codec::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }

    fn decompress(self, packed: &[u8]) -> Vec<u8> {
        let mut plain = Vec::new();
        match self {
            Codec::Plain => plain.extend(packed),
            Codec::Gzip => {
                _ = flate2::read::GzDecoder::new(packed)
                    .read_to_end(&mut plain)
                    .unwrap()
            }
            Codec::Snappy => plain = snap::raw::Decoder::new().decompress_vec(packed).unwrap(),
            Codec::SnappyXerial => {
                let mut rest = &packed[XERIAL_HEADER.len()..];
                while !rest.is_empty() {
                    let length = rest.get_u32() as usize;
                    plain.extend(Codec::Snappy.decompress(&rest.copy_to_bytes(length)));
                }
            }
            Codec::Lz4 => {
                _ = lz4_flex::frame::FrameDecoder::new(packed)
                    .read_to_end(&mut plain)
                    .unwrap()
            }
            Codec::Zstd => plain = zstd::decode_all(packed).unwrap(),
        }
        plain
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Record {
    pub offset_delta: i64,
    pub timestamp_delta: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Record {
    fn write(&self, out: &mut Vec<u8>) {
        let mut body = vec![0];
        put_varint(&mut body, self.timestamp_delta);
        put_varint(&mut body, self.offset_delta);
        put_field(&mut body, self.key.as_deref());
        put_field(&mut body, self.value.as_deref());
        put_varint(&mut body, self.headers.len() as i64);
        for (key, value) in &self.headers {
            put_field(&mut body, Some(key));
            put_field(&mut body, value.as_deref());
        }
        put_field(out, Some(&body));
    }

    fn read(input: &mut &[u8]) -> Record {
        let body = get_field(input).unwrap();
        let body = &mut &body[1..];
        Record {
            timestamp_delta: get_varint(body),
            offset_delta: get_varint(body),
            key: get_field(body),
            value: get_field(body),
            headers: (0..get_varint(body))
                .map(|_| (get_field(body).unwrap(), get_field(body)))
                .collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Batch {
    pub base_offset: i64,
    pub leader_epoch: i32,
    pub codec: Codec,
    /// The attributes other than the codec.
    pub flags: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub count: i32,
    pub records: Vec<Record>,
}

impl Batch {
    /// A valid batch with these values, stamped now.
    pub fn of(values: &[impl AsRef<[u8]>]) -> Batch {
        let records = (0..).zip(values).map(|(offset_delta, value)| Record {
            offset_delta,
            value: Some(value.as_ref().to_vec()),
            ..Record::default()
        });
        let now = now_ms();
        Batch {
            base_offset: 0,
            leader_epoch: -1,
            codec: Codec::Plain,
            flags: 0,
            last_offset_delta: values.len() as i32 - 1,
            base_timestamp: now,
            max_timestamp: now,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            count: values.len() as i32,
            records: records.collect(),
        }
    }

    /// A valid batch of one record of this size.
    pub fn sized(value_bytes: usize) -> Batch {
        Batch::of(&[vec![b'x'; value_bytes]])
    }

    /// A valid batch with a record for each timestamp.
    pub fn stamped(timestamps: &[i64]) -> Batch {
        let mut batch = Batch::of(&vec!["stamped"; timestamps.len()]);
        batch.base_timestamp = timestamps[0];
        batch.max_timestamp = *timestamps.iter().max().unwrap();
        for (record, timestamp) in batch.records.iter_mut().zip(timestamps) {
            record.timestamp_delta = timestamp - timestamps[0];
        }
        batch
    }

    pub fn compressed(self, codec: Codec) -> Batch {
        Batch { codec, ..self }
    }

    pub fn sequenced(self, producer_id: i64, producer_epoch: i16, base_sequence: i32) -> Batch {
        Batch {
            producer_id,
            producer_epoch,
            base_sequence,
            ..self
        }
    }

    /// What a consumer should get once this batch is stored at `base_offset`.
    pub fn stored_at(self, base_offset: i64) -> Batch {
        Batch {
            base_offset,
            leader_epoch: 0,
            ..self
        }
    }

    /// The records before compression.
    pub fn plain_records(&self) -> Vec<u8> {
        let mut plain = Vec::new();
        self.records
            .iter()
            .for_each(|record| record.write(&mut plain));
        plain
    }

    pub fn encode(&self) -> Vec<u8> {
        self.encode_around(&self.codec.compress(&self.plain_records()))
    }

    /// This batch's header, with a right length and CRC, before any payload.
    pub fn encode_around(&self, payload: &[u8]) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_i16(self.flags | self.codec.id());
        checked.put_i32(self.last_offset_delta);
        checked.put_i64(self.base_timestamp);
        checked.put_i64(self.max_timestamp);
        checked.put_i64(self.producer_id);
        checked.put_i16(self.producer_epoch);
        checked.put_i32(self.base_sequence);
        checked.put_i32(self.count);
        checked.put_slice(payload);
        let mut out = Vec::new();
        out.put_i64(self.base_offset);
        out.put_i32(4 + 1 + 4 + checked.len() as i32);
        out.put_i32(self.leader_epoch);
        out.put_i8(2);
        out.put_u32(crc32c::crc32c(&checked));
        out.extend(checked);
        out
    }

    /// The whole batches in fetched bytes, CRCs checked. A fetch may end in part of one.
    pub fn decode_all(fetched: &Bytes) -> Vec<Batch> {
        let mut rest = &fetched[..];
        let mut batches = Vec::new();
        while let Some(mut length) = rest.get(8..PREFIX_BYTES)
            && let Some(whole) = rest.split_off(..PREFIX_BYTES + length.get_u32() as usize)
        {
            batches.push(Batch::decode(whole));
        }
        batches
    }

    fn decode(mut input: &[u8]) -> Batch {
        let (base_offset, _length, leader_epoch) =
            (input.get_i64(), input.get_i32(), input.get_i32());
        assert_eq!(input.get_i8(), 2, "magic");
        assert_eq!(input.get_u32(), crc32c::crc32c(input), "CRC");
        let attributes = input.get_i16();
        let mut batch = Batch {
            base_offset,
            leader_epoch,
            flags: attributes & !CODEC_BITS,
            last_offset_delta: input.get_i32(),
            base_timestamp: input.get_i64(),
            max_timestamp: input.get_i64(),
            producer_id: input.get_i64(),
            producer_epoch: input.get_i16(),
            base_sequence: input.get_i32(),
            count: input.get_i32(),
            codec: Codec::of(attributes, input),
            records: Vec::new(),
        };
        let plain = batch.codec.decompress(input);
        let mut rest = &plain[..];
        while !rest.is_empty() {
            batch.records.push(Record::read(&mut rest));
        }
        batch
    }
}

/// A valid message set of one message in format 0 or 1, which came before record batches.
pub fn old_message(magic: i8) -> Vec<u8> {
    let mut checked = vec![magic as u8, 0];
    if magic == 1 {
        checked.put_i64(now_ms());
    }
    checked.put_i32(-1);
    checked.put_i32(64);
    checked.put_bytes(b'x', 64);
    let mut crc = flate2::Crc::new();
    crc.update(&checked);
    let mut out = Vec::new();
    out.put_i64(0);
    out.put_i32(4 + checked.len() as i32);
    out.put_u32(crc.sum());
    out.extend(checked);
    out
}

pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

fn put_varint(out: &mut Vec<u8>, value: i64) {
    let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
    while zigzag >= 0x80 {
        out.push(zigzag as u8 | 0x80);
        zigzag >>= 7;
    }
    out.push(zigzag as u8);
}

fn get_varint(input: &mut &[u8]) -> i64 {
    let mut zigzag = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.get_u8();
        zigzag |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64)
}

fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
    put_varint(out, field.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(field.unwrap_or_default());
}

fn get_field(input: &mut &[u8]) -> Option<Vec<u8>> {
    let length = usize::try_from(get_varint(input)).ok()?;
    Some(input.split_off(..length).unwrap().to_vec())
}
