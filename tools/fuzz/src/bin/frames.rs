//! The frames between brokers, and a follower that takes them into a real log.
//!
//! - A frame that decodes is encoded again with a true size, and that decodes to the same.
//! - Whatever a leader sends, the follower's log stays readable and holds just the batches that
//!   were appended and not cut. It never acknowledges more than it holds.

#![no_main]

use bytes::Bytes;
use libfuzzer_sys::fuzz_target;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use penstock_engine::{LeaderEpoch, Offset};
use penstock_fuzz::fixture::{Fixture, NAME, Running, TOPIC};
use penstock_fuzz::reader::read_verified;
use penstock_fuzz::workload::{self, Written, bytes_of};
use penstock_fuzz::{checksums, take};
use penstock_node::peer::fuzzing::{Follower, Order, read};

const MOST_FRAMES: usize = 8;
const PRODUCERS_MARK: &[u8] = b"PSPR";

/// An input is a row of frames, each after a two-byte size.
fn input_of(frames: &[&[u8]]) -> Vec<u8> {
    let sized = |frame: &&[u8]| [&(frame.len() as u16).to_be_bytes(), *frame].concat();
    frames.iter().flat_map(sized).collect()
}

/// Numbers under 64 take a byte in postcard, and the signed ones are doubled.
fn seeds() -> Vec<Vec<u8>> {
    const PARTITION: &[u8] = b"\x100123456789abcdef\x02";
    let envelope = |stream: u8, message: &[u8], records: &[u8]| {
        [PARTITION, &[6, 2, 8, 10, stream], message, records].concat()
    };
    let push = |stream, base: i64| {
        let (mut records, mut next) = (Vec::new(), Offset(base));
        for number in 0..4 {
            let batch = workload::batch(number, 1).placed(next, LeaderEpoch(1));
            next = batch.next_offset();
            records.extend(bytes_of(&batch));
        }
        let head = [3, base as u8 * 2, next.0 as u8 * 2, 2, 4, 0, 0, 0, 0];
        envelope(stream, &head, &records)
    };

    let fixture = workload::fixture(1, 0);
    let (log, mut written) = (open(&fixture), Written::default());
    (0..4).for_each(|_| written.append(&log, 1));
    let producers = log.producers_before(Offset(7));
    let producers = (BatchBuilder::new(Compression::None).push(0, None, Some(&producers))).finish();

    let (probe, truncate) = (envelope(1, &[0, 2], &[]), envelope(2, &[1, 2, 8], &[]));
    let (reset, undo) = (
        envelope(1, &[2, 14], &producers),
        envelope(2, &[1, 2, 18], &[]),
    );
    let call = [&[0], PARTITION, &[6, 2, 8, 0, 1]].concat();
    let fields = b"\0\x02\0\x02\x01c\x02\x04\x03";
    let hello = |magic: &[u8]| [b"\xff\xff", magic, fields, &[7; 32]].concat();
    let mut seeds = vec![
        input_of(&[&probe, &push(1, 0), &truncate, &push(2, 4)]),
        input_of(&[&reset, &push(1, 7), &undo]),
        input_of(&[&hello(b"PSRP")]),
        input_of(&[&hello(b"PSTX")]),
        input_of(&[&[&call, &b"\0\x01t\x0e\0"[..], PARTITION, &[1]].concat()]),
        input_of(&[&[&call[..], &[1, 14, 0, 1, 0, 2]].concat()]),
        input_of(&[&[1, 2, 8, 0, 1, 0, 0, 0, 0]]),
    ];
    seeds.extend((4..8).map(|kind| input_of(&[&envelope(1, &[kind, 1, 2, 2, 2], &[])])));
    seeds
}

fuzz_target!(init: penstock_fuzz::sow(seeds()), |input: &[u8]| check(input));

fn check(mut input: &[u8]) {
    let mut replica = None;
    for _ in 0..MOST_FRAMES {
        let Some(size) = take(&mut input).map(u16::from_be_bytes) else {
            break;
        };
        let frame;
        (frame, input) = input.split_at(input.len().min(size.into()));
        if let Some(records_bytes) = check_round_trip(&Bytes::copy_from_slice(frame)) {
            let mut frame = frame.to_vec();
            let start = frame.len() - records_bytes;
            mend(&mut frame[start..]);
            let replica = replica.get_or_insert_with(Replica::new);
            replica.receive(&frame.into());
        }
    }
    replica.into_iter().for_each(Replica::check);
}

/// Gives the size of the records, if the frame is an envelope.
fn check_round_trip(frame: &Bytes) -> Option<usize> {
    let readings = read(frame);
    for (kind, first) in readings.iter().enumerate() {
        let Some(first) = first else { continue };
        let body = first.encoded.slice(4..);
        assert_eq!(first.encoded[..4], (body.len() as u32).to_be_bytes());
        assert!(frame.ends_with(&first.records));
        assert!(body.len() + first.records.len() <= frame.len());
        let second = read(&body)[kind].take().expect("what was encoded decodes");
        assert_eq!(
            (&first.value, &first.encoded),
            (&second.value, &second.encoded)
        );
        assert!(second.records.is_empty());
    }
    readings[1].as_ref().map(|envelope| envelope.records.len())
}

fn mend(records: &mut [u8]) {
    // A reset's one record has a side file for its value, and then a count of no headers.
    if let Some(start) = records.windows(4).position(|it| it == PRODUCERS_MARK) {
        let end = records.len() - 1;
        checksums::mend_side_file(&mut records[start..end]);
    }
    checksums::mend_batches(records);
}

fn open(fixture: &Fixture) -> Running {
    let opened = fixture.try_open_in(LeaderEpoch(i32::MAX), NAME, &workload::log_config(300));
    opened.unwrap()
}

struct Replica {
    follower: Follower,
    /// `None` only while it is operated on.
    log: Option<Running>,
    expected: Vec<Batch>,
    fixture: Fixture,
}

impl Replica {
    fn new() -> Replica {
        let fixture = workload::fixture(1, 0);
        Replica {
            follower: Follower::default(),
            log: Some(open(&fixture)),
            expected: Vec::new(),
            fixture,
        }
    }

    fn receive(&mut self, frame: &Bytes) {
        let (fixture, mut log) = (&self.fixture, self.log.take().unwrap());
        match self.follower.receive(frame, &log) {
            None => {}
            Some(Order::Append(batches)) => {
                for batch in batches {
                    if log.append_copy(batch.clone()).is_err() {
                        self.follower.give_up();
                        break;
                    }
                    self.expected.push(batch);
                }
            }
            Some(Order::Truncate(end)) => {
                fixture.close(log);
                fixture.truncate(end.0);
                self.expected.retain(|batch| batch.next_offset() <= end);
                log = open(fixture);
            }
            Some(Order::Reset(start, producers)) => {
                fixture.close(log);
                let reset = fixture.store.reset(NAME, TOPIC, start, &producers);
                fixture.wait(reset).unwrap();
                self.expected.clear();
                log = open(fixture);
                assert_eq!(
                    (log.ends().stored, log.ends().log_end_offset),
                    (start, start)
                );
            }
        }
        assert!(self.follower.acknowledged(&log) <= Some(log.ends().held));
        fixture.hold(&log);
        log.producers();
        self.log = Some(log);
    }

    fn check(self) {
        let fixture = self.fixture.cut_power();
        let found = read_verified(&fixture, &open(&fixture));
        assert_eq!(found.refused, [], "a frame has damaged the log");
        let all = |batches: &[Batch]| batches.iter().map(bytes_of).collect::<Vec<_>>();
        assert!(found.is_whole);
        assert_eq!(all(&found.batches), all(&self.expected));
        fixture.drive.kill();
    }
}
