//! What replicas send one another about damage: a donor's copy of batches, and a placeholder.
//!
//! An input edits one that the engine made, and may mend its checksums. Whatever it then says, the
//! log that takes it runs on, can be read and searched, and opens again with the same ends.
//!
//! - An intact copy mends the log. A decayed one changes nothing.
//! - An intact placeholder has exactly its offsets refused.

#![no_main]

use std::ops::Range;
use std::sync::LazyLock;

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use penstock_engine::format::Batch;
use penstock_engine::{CopyReply, LeaderEpoch, Offset};
use penstock_fuzz::fixture::{END, Fixture, NAME, Running, ms, segment};
use penstock_fuzz::reader::{Read, look_up, read_verified};
use penstock_fuzz::workload::{self, Written, bytes_of};
use penstock_fuzz::{checksums, take};

const SEGMENT_BYTES: u32 = 1000;
const BATCHES: usize = 14;
/// By their numbers: a transaction's records and the marker that aborts them.
const DAMAGED: Range<usize> = 2..4;

const PLACEHOLDER: u8 = 1;
const FORGED: u8 = 2;
const LOSES_CHECKPOINT: u8 = 4;

struct Genuine {
    batches: Vec<Batch>,
    damaged: Range<Offset>,
    copy: Vec<u8>,
    placeholder: Vec<u8>,
}

static GENUINE: LazyLock<Genuine> = LazyLock::new(|| {
    let fixture = workload::fixture(1, 0);
    let (mut written, log) = (Written::named(NAME), open(&fixture));
    (0..BATCHES).for_each(|_| written.append(&log, 10));
    fixture.hold(&log);
    let batches = written.batches;
    let damaged = batches[DAMAGED.start].base_offset()..batches[DAMAGED.end].base_offset();
    let CopyReply::Found(copy) = fixture.wait(log.donate(damaged.clone(), u32::MAX)) else {
        panic!("a sound log gave no copy");
    };
    damage(&fixture, &log);
    log.mend_from(Vec::new());
    fixture.sleep(ms(100));
    let placeholder = fixture.wait(log.placeholder(damaged.start, END));
    fixture.drive.kill();
    Genuine {
        batches,
        damaged,
        copy: copy.into(),
        placeholder: bytes_of(&placeholder.unwrap().unwrap()),
    }
});

fuzz_target!(init: penstock_fuzz::sow(seeds()), |input: &[u8]| check(input));

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    (0..8).flat_map(|choice| [vec![choice], vec![choice, 0, 90, 1, 4]])
}

fn open(fixture: &Fixture) -> Running {
    fixture.open(&workload::log_config(SEGMENT_BYTES))
}

fn damage(fixture: &Fixture, log: &Running) {
    fixture.edit(&segment(0), |bytes| {
        for batch in &checksums::batches(bytes)[DAMAGED] {
            bytes[batch.end - 2] ^= 1;
        }
    });
    fixture.wait(log.verify(Offset(0), u32::MAX));
}

/// An edit is a position, a length, and up to 15 bytes.
fn edit(bytes: &mut [u8], input: &mut &[u8]) -> Option<()> {
    let [high, low, length] = take(input)?;
    let new = input.split_off(..usize::from(length % 16))?;
    let at = usize::from(u16::from_be_bytes([high, low])) % bytes.len();
    for (byte, new) in bytes[at..].iter_mut().zip(new) {
        // With plain bytes, libFuzzer would mend a checksum from what a comparison wanted.
        *byte ^= new.wrapping_mul(167);
    }
    Some(())
}

fn check(mut input: &[u8]) {
    let Some([choice]) = take(&mut input) else {
        return;
    };
    let (is_placeholder, is_forged) = (choice & PLACEHOLDER != 0, choice & FORGED != 0);
    let genuine = match is_placeholder {
        true => &GENUINE.placeholder,
        false => &GENUINE.copy,
    };
    let mut bytes = genuine.clone();
    while edit(&mut bytes, &mut input).is_some() {}
    let is_intact = bytes == *genuine;

    let fixture = workload::fixture(1, 0);
    let log = open(&fixture);
    if is_placeholder {
        take_placeholder(&fixture, &log, bytes, is_forged);
    } else {
        take_copy(&fixture, &log, bytes, is_forged);
    }
    let read = read_all(&fixture, &log);
    if is_intact && !is_placeholder {
        let found = read.batches.iter().map(bytes_of);
        assert!(found.eq(GENUINE.batches.iter().map(bytes_of)));
    } else if is_intact || !(is_forged || is_placeholder) {
        assert_eq!(read.refused, std::slice::from_ref(&GENUINE.damaged));
    }
    fixture.close(log);
    // Only a checkpoint bounds bad bytes, and a copy may have left them.
    if is_placeholder && choice & LOSES_CHECKPOINT != 0 {
        fixture.lose_checkpoint();
    }
    let fixture = fixture.cut_power();
    let any_epoch = LeaderEpoch(i32::MAX);
    let log = fixture.try_open_in(any_epoch, NAME, &workload::log_config(SEGMENT_BYTES));
    let again = read_all(&fixture, &log.unwrap());
    assert_eq!((again.offsets, again.refused), (read.offsets, read.refused));
    fixture.drive.kill();
}

fn read_all(fixture: &Fixture, log: &Running) -> Read {
    let read = read_verified(fixture, log);
    look_up(fixture, log, &read);
    assert!(read.is_whole && log.is_open());
    read
}

fn append(fixture: &Fixture, log: &Running, batches: &[Batch]) {
    for batch in batches {
        // A forged placeholder may end elsewhere.
        let _ = log.append_copy(batch.clone());
    }
    fixture.hold(log);
}

fn take_copy(fixture: &Fixture, log: &Running, mut bytes: Vec<u8>, is_forged: bool) {
    if is_forged {
        // The batches follow the envelope's head and their own length.
        checksums::mend_batches(&mut bytes[10..]);
        checksums::mend_side_file(&mut bytes);
    }
    append(fixture, log, &GENUINE.batches);
    damage(fixture, log);
    log.mend_from(vec![0]);
    for _ in 0..10 {
        fixture.sleep(ms(20));
        if let Some(request) = log.take_copy_request() {
            log.receive_copy(&request, CopyReply::Found(bytes.clone().into()));
        }
    }
    log.mend_from(Vec::new());
    fixture.sleep(ms(5000));
}

fn take_placeholder(fixture: &Fixture, log: &Running, mut bytes: Vec<u8>, is_forged: bool) {
    if is_forged {
        let value = GENUINE.placeholder.windows(4).position(|it| it == b"PSPH");
        // A count of the record's headers follows its value.
        let value = value.expect("the envelope of a placeholder")..bytes.len() - 1;
        checksums::mend_side_file(&mut bytes[value]);
        checksums::mend_batches(&mut bytes);
    }
    append(fixture, log, &GENUINE.batches[..DAMAGED.start]);
    let placeholder = Batch::split(&mut Bytes::from(bytes)).ok().flatten();
    append(fixture, log, placeholder.as_slice());
    append(fixture, log, &GENUINE.batches[DAMAGED.end..]);
}
