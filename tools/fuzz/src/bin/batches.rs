//! Record batches in every codec.
//!
//! - A split takes exactly the batch's bytes, or none.
//! - Reading stays within the limit, and doesn't depend on what the same scratch read before.
//! - A batch that validates has offsets from 0, a true checksum and a true newest timestamp. Its
//!   records come out the same when it is built again, or put in another codec.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use penstock_engine::Offset;
use penstock_engine::format::{Batch, BatchBuilder, BatchError, Compression, Rules, Scratch};
use penstock_fuzz::checksums::{BATCH_HEADER_BYTES, mend_as_one_batch};
use penstock_fuzz::fixture::parse;
use penstock_fuzz::take;
use penstock_fuzz::workload::{self, bytes_of};

const LIMIT_BYTES: usize = 32 << 10;
/// lz4's decoder sizes its buffers by the frame's largest block, which may be 8 MiB. zstd's memory
/// comes from C, and isn't counted.
const MOST_MEMORY_BYTES: u64 = 17 << 20;
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// The bits of an input's first byte. Its second picks the codec to change to.
const UNMENDED: u8 = 1;
const KEYED: u8 = 2;
const APPEND_TIME: u8 = 4;

type Field = Option<Vec<u8>>;

#[derive(Debug, PartialEq)]
struct Record {
    offset: Offset,
    timestamp: i64,
    key: Field,
    value: Field,
    headers: Vec<(Vec<u8>, Field)>,
}

fn small(codec: Compression) -> Bytes {
    BatchBuilder::new(codec)
        .push_with_headers(5, Some(b"k"), None, &[(b"h", Some(b"1")), (b"h", None)])
        .push(-1, Some(b""), Some(&[b'v'; 80]))
        .finish()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut batches = CODECS.map(|codec| small(codec).to_vec()).to_vec();
    batches.extend((0..4).map(|number| bytes_of(&workload::batch(number, 3))));
    let (header, block) = batches[2].split_at(BATCH_HEADER_BYTES);
    let (java, length) = (b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", block.len() as u32);
    batches.push([header, java, &length.to_be_bytes(), block].concat());
    let second_stream = batches[batches.len() - 1][BATCH_HEADER_BYTES..].to_vec();
    batches.push([&batches[batches.len() - 1][..], &second_stream].concat());
    batches.push([&batches[1][..], &[0; 9]].concat());
    let seeds = (0..).zip(batches);
    (seeds.map(|(codec, batch)| [vec![0, codec], batch].concat())).collect()
}

fuzz_target!(init: penstock_fuzz::sow(seeds()), |input: &[u8]| check(input));

fn records(batch: &Batch, scratch: &mut Scratch) -> Result<Vec<Record>, BatchError> {
    let (mut records, own) = (Vec::new(), |it: Option<&[u8]>| it.map(<[u8]>::to_vec));
    batch.for_each_record(scratch, |record| {
        let headers = record.headers().map(|it| (it.0.to_vec(), own(it.1)));
        records.push(Record {
            offset: record.offset,
            timestamp: record.timestamp,
            key: own(record.key),
            value: own(record.value),
            headers: headers.collect(),
        });
    })?;
    Ok(records)
}

fn check(mut input: &[u8]) {
    let Some([flags, codec]) = take(&mut input) else {
        return;
    };
    let mut whole = input.to_vec();
    if flags & UNMENDED == 0 {
        mend_as_one_batch(&mut whole);
    }
    let mut rest = Bytes::from(whole.clone());
    let Ok(Some(mut batch)) = Batch::split(&mut rest) else {
        return assert_eq!(rest, whole);
    };
    assert_eq!([&bytes_of(&batch), &rest[..]].concat(), whole);
    assert!(batch.marker().is_none() || batch.is_control());

    let scratch = &mut Scratch::with_limit(LIMIT_BYTES);
    let mut payload_bytes = 0;
    let reading = allocation_counter::measure(|| {
        let _ = batch.for_each_record(scratch, |it| {
            payload_bytes += it.value.map_or(0, <[u8]>::len)
        });
    });
    assert!(reading.bytes_max <= MOST_MEMORY_BYTES, "{reading:?}");
    assert!(payload_bytes <= LIMIT_BYTES.max(whole.len()));

    let rules = match flags & APPEND_TIME {
        0 => Rules::CreateTime(0..=1 << 42),
        _ => Rules::LogAppendTime(77),
    };
    let verdict = match flags & KEYED {
        0 => batch.validate(&rules, scratch),
        _ => batch.validate_keyed(&rules, scratch),
    };
    if verdict.is_err() {
        let next = batch
            .compression()
            .map(|codec| records(&parse(small(codec)), scratch));
        return assert!(next.is_err() || next.flatten().unwrap().len() == 2);
    }
    let found = records(&parse(bytes_of(&batch).into()), scratch).unwrap();
    check_accepted(&batch, &found, flags);

    let codec = CODECS[usize::from(codec) % CODECS.len()];
    let changed = batch.recompressed((codec, None), scratch).unwrap();
    assert_eq!(changed.compression(), Ok(codec));
    let changed = parse(bytes_of(&changed).into());
    assert_eq!(records(&changed, &mut Scratch::default()).unwrap(), found);
    assert_eq!(records(&rebuilt(&found), scratch).unwrap(), found);
}

fn check_accepted(batch: &Batch, found: &[Record], flags: u8) {
    assert!(!batch.is_control());
    assert_eq!(batch.next_offset(), Offset(found.len() as i64));
    for (offset, record) in (0..).zip(found) {
        assert_eq!(record.offset, Offset(offset));
        assert!(flags & KEYED == 0 || record.key.is_some());
        assert!((-1..=1 << 42).contains(&record.timestamp));
        assert!(flags & APPEND_TIME == 0 || record.timestamp == 77);
    }
    let newest = found.iter().map(|it| it.timestamp).max().expect("a record");
    assert_eq!(batch.parts().0[35..43], newest.to_be_bytes());
}

fn rebuilt(records: &[Record]) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    for it in records {
        let headers = it.headers.iter().map(|it| (&it.0[..], it.1.as_deref()));
        let headers: Vec<_> = headers.collect();
        builder.push_with_headers(
            it.timestamp,
            it.key.as_deref(),
            it.value.as_deref(),
            &headers,
        );
    }
    parse(builder.finish())
}
