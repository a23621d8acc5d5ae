//! Damaged ranges are mended from other replicas, copied as placeholders, and never misread.

mod transactions;

use std::time::Duration;

use bytes::Bytes;
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::format::{Batch, Record, Scratch};
use penstock_engine::{
    CopyReply, DamageKind, Error, Fetch, FlushPolicy, LeaderEpoch, LogConfig, Offset, ReadLimit,
    Records, Search,
};

use crate::damage::{ranges, write};
use crate::fixture::*;
use crate::scrubbing::scrub;

const PEER: &str = "events-1";
const THIRD: &str = "events-2";

fn small() -> LogConfig {
    config(FlushPolicy::ALWAYS, 1000)
}

fn open(fixture: &Fixture, name: &str, config: &LogConfig) -> Running {
    fixture.try_open(name, config).unwrap()
}

/// Flips a bit in the record at `offset` of a log of 200-byte batches.
pub fn flip(fixture: &Fixture, name: &str, offset: usize) {
    let path = format!("/{name}/{:020}.log", offset / 5 * 5);
    fixture.edit(&path, |bytes| bytes[offset % 5 * 200 + 100] ^= 1);
}

/// Two replicas of twelve batches, in segments of five.
fn pair(fixture: &Fixture) -> Vec<u8> {
    write(fixture, &small(), 12, 200);
    let peer = open(fixture, PEER, &small());
    fixture.fill(&peer, 12, 200);
    let whole = fixture.read_log(&peer);
    fixture.close(peer);
    whole
}

/// Carries `log`'s requests to `peers` until none has come for a minute. `None` is a peer that is
/// down.
pub fn mend(fixture: &Fixture, log: &Running, peers: &[Option<&Running>]) {
    log.mend_from((0..peers.len() as i32).collect());
    let (clock, mut asked) = (fixture.executor.clock(), Vec::new());
    let mut quiet_at = clock.now() + ms(60_000);
    while clock.now() < quiet_at && log.is_open() {
        fixture.sleep(ms(50));
        let Some(request) = log.take_copy_request() else {
            continue;
        };
        if !asked.contains(&request) {
            quiet_at = clock.now() + ms(60_000);
            asked.push(request.clone());
        }
        if let Some(peer) = peers[request.peer as usize] {
            let reply = fixture.wait(peer.donate(request.offsets.clone(), 500));
            log.receive_copy(&request, reply);
        }
    }
}

/// Copies `leader` as a follower would, with placeholders for what it can't read.
pub fn copy(fixture: &Fixture, leader: &Running, follower: &Running) {
    while let from = follower.ends().log_end_offset
        && from < leader.ends().written
    {
        let read = fixture.wait(leader.read_stored(from, END, ReadLimit::WholeBatches(1)));
        let batch = match read {
            Err(Error::Corrupt { .. }) => fixture
                .wait(leader.placeholder(from, END))
                .unwrap()
                .unwrap(),
            read => {
                let bytes = fixture.wait(bytes_of(fixture.store.disk(), &read.unwrap().unwrap()));
                parse(bytes.unwrap().into())
            }
        };
        follower.append_copy(batch).unwrap();
    }
    fixture.hold(follower);
}

/// The offsets that a consumer is given, which passes over each range that is refused.
pub fn consumed(fixture: &Fixture, log: &Running, is_committed: bool) -> Vec<i64> {
    let (mut from, mut offsets) = (Offset(0), Vec::new());
    let (until, limit) = (
        log.last_stable(log.ends().held),
        ReadLimit::WholeBatches(700),
    );
    while from < until {
        let fetched = match fixture.wait(log.fetch(Fetch {
            from,
            until,
            limit,
            is_committed,
        })) {
            Err(Error::Corrupt { .. }) => {
                from = from + 1;
                continue;
            }
            fetched => fetched.unwrap().unwrap(),
        };
        let mut bytes = match fetched.records {
            Records::Stored(slice) => Bytes::from(
                fixture
                    .wait(bytes_of(fixture.store.disk(), &slice))
                    .unwrap(),
            ),
            _ => break,
        };
        let mut aborted: Vec<_> = fetched
            .aborted
            .iter()
            .map(|it| (it.producer_id, it.first_offset))
            .collect();
        while let Some(batch) = Batch::split(&mut bytes).unwrap() {
            let producer = batch.producer().map(|(id, _)| id);
            let has_begun = |(id, first): &(i64, Offset)| {
                Some(*id) == producer && *first <= batch.base_offset()
            };
            if batch.is_control() {
                assert!(
                    batch.marker().is_some(),
                    "a consumer was sent a placeholder"
                );
                aborted.retain(|it| !has_begun(it));
            } else if !aborted.iter().any(has_begun) {
                let visit = |record: Record| offsets.push(record.offset.0);
                batch
                    .for_each_record(&mut Scratch::default(), visit)
                    .unwrap();
            }
            from = batch.next_offset();
        }
    }
    offsets
}

#[test]
fn replicas_that_are_damaged_in_different_places_mend_each_other() {
    each_fixture(5, |fixture| {
        let whole = pair(&fixture);
        for (ours, peers) in [(1, 0), (2, 3), (11, 10)] {
            flip(&fixture, NAME, ours);
            flip(&fixture, PEER, peers);
        }
        fixture.drive.delete(segment(5));
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        for log in [&log, &peer] {
            fixture.wait(scrub(log)).unwrap();
        }
        assert_eq!(ranges(&log), [1..3, 5..10, 11..12]);
        mend(&fixture, &log, &[None, Some(&peer)]);
        mend(&fixture, &peer, &[Some(&log)]);
        let fixture = fixture.cut_power();
        for name in [NAME, PEER] {
            let log = open(&fixture, name, &small());
            assert_eq!(
                (ranges(&log), fixture.read_log(&log)),
                (vec![], whole.clone())
            );
        }
    });
}

#[test]
fn a_missing_segment_is_mended_but_for_the_batch_that_no_replica_has() {
    each_fixture(3, |fixture| {
        pair(&fixture);
        fixture.drive.delete(segment(5));
        flip(&fixture, PEER, 7);
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        mend(&fixture, &log, &[Some(&peer)]);
        assert_eq!(log.damage()[0].search, Search::Exhausted);
        fixture.close(log);
        // The placeholder alone says as much as the checkpoint did.
        fixture.lose_checkpoint();
        let log = fixture.open(&small());
        mend(&fixture, &log, &[]);
        assert_eq!(log.damage()[0].kind, DamageKind::Local);
        assert_eq!(
            consumed(&fixture, &log, false),
            [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11]
        );
        let read = fixture.wait(log.read(Offset(7), END, ReadLimit::Strict(1000)));
        assert!(matches!(read, Err(Error::Corrupt { .. })));
    });
}

#[test]
fn a_batch_of_another_leader_epoch_is_no_copy() {
    let fixture = Fixture::new(1);
    write(&fixture, &small(), 3, 200);
    flip(&fixture, NAME, 1);
    let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
    for _ in 0..3 {
        peer.append(parse(sized(200)), LeaderEpoch(2)).unwrap();
    }
    fixture.hold(&peer);
    mend(&fixture, &log, &[Some(&peer)]);
    assert_eq!(ranges(&log), [1..2]);
}

#[test]
fn bytes_that_read_well_again_need_no_peer() {
    let fixture = Fixture::new(1);
    let whole = pair(&fixture);
    flip(&fixture, NAME, 3);
    let log = fixture.open(&small());
    fixture.wait(scrub(&log)).unwrap();
    assert_eq!(ranges(&log), [3..4]);
    flip(&fixture, NAME, 3);
    mend(&fixture, &log, &[]);
    assert_eq!(fixture.read_log(&log), whole);
}

#[test]
fn bytes_that_read_well_again_are_served_though_the_rest_of_their_range_is_bad() {
    for has_peer in [false, true] {
        let fixture = Fixture::new(1);
        pair(&fixture);
        for (name, offset) in [(NAME, 1), (NAME, 2), (NAME, 3), (PEER, 2), (PEER, 3)] {
            flip(&fixture, name, offset);
        }
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        fixture.wait(scrub(&log)).unwrap();
        assert_eq!(ranges(&log), [1..4]);
        flip(&fixture, NAME, 2);
        mend(&fixture, &log, &[has_peer.then_some(&peer)]);
        assert_eq!(ranges(&log), [1..2, 3..4][has_peer.into()..]);
    }
}

#[test]
fn copied_offsets_are_passed_over_only_once_they_are_given_up_and_no_replica_has_them() {
    let fixture = Fixture::new(1);
    write(&fixture, &small(), 4, 200);
    flip(&fixture, NAME, 2);
    let (leader, follower) = (fixture.open(&small()), open(&fixture, PEER, &small()));
    assert!(
        fixture
            .wait(leader.placeholder(Offset(2), END))
            .unwrap()
            .is_none()
    );
    mend(&fixture, &leader, &[]);
    copy(&fixture, &leader, &follower);
    assert_eq!(
        fixture.wait(follower.donate(Offset(2)..Offset(3), 1)),
        CopyReply::Absent
    );

    let fetch = Fetch {
        from: Offset(2),
        until: END,
        limit: ReadLimit::Strict(1000),
        is_committed: false,
    };
    // A peer whose disk was emptied has no copy, and that is nobody's decision.
    let emptied = open(&fixture, THIRD, &small());
    for peer in [Some(&emptied), None, Some(&leader)] {
        if peer.is_none() {
            follower.give_up_copied_damage();
        }
        mend(&fixture, &follower, &[peer]);
        assert!(matches!(
            fixture.wait(follower.fetch(fetch)),
            Err(Error::Corrupt { .. })
        ));
    }
    mend(&fixture, &follower, &[]);
    let fixture = fixture.cut_power();
    let follower = open(&fixture, PEER, &small());
    assert_eq!(follower.damage()[0].kind, DamageKind::Lost);
    let third = open(&fixture, THIRD, &small());
    copy(&fixture, &follower, &third);
    assert_eq!(third.damage()[0].kind, DamageKind::Lost);
    let records = fixture
        .wait(follower.fetch(fetch))
        .unwrap()
        .unwrap()
        .records;
    assert!(matches!(records, Records::Stored(slice) if slice.base_offset == Offset(3)));
}

#[test]
fn a_power_cut_at_any_step_of_mending_leaves_the_range_or_its_batches() {
    for step in 0.. {
        let (fixture, _case) = (Fixture::new(step), Case(format!("step {step}")));
        let whole = pair(&fixture);
        flip(&fixture, NAME, 11);
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        let reply = fixture.wait(peer.donate(Offset(11)..Offset(12), 500));
        let first = fixture.drive.counts().steps;
        log.mend_from(vec![0]);
        let is_cut = || fixture.drive.counts().steps >= first + step;
        fixture.until(|| {
            if let Some(request) = log.take_copy_request() {
                log.receive_copy(&request, reply.clone());
            }
            is_cut() || log.damage().is_empty()
        });
        let is_over = !is_cut();
        let fixture = fixture.cut_power();
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        assert!(consumed(&fixture, &log, false).starts_with(&Vec::from_iter(0..11)));
        mend(&fixture, &log, &[Some(&peer)]);
        assert_eq!(fixture.read_log(&log), whole);
        if is_over {
            return assert!(step > 10);
        }
    }
}

/// Answers `log`'s requests for `time` from `peer`, if they are for peer 1. Gives whom each was
/// for.
fn asked_within(fixture: &Fixture, log: &Running, peer: &Running, time: Duration) -> Vec<i32> {
    let (clock, mut asked) = (fixture.executor.clock(), Vec::new());
    let end = clock.now() + time;
    while clock.now() < end {
        fixture.sleep(ms(1));
        if let Some(request) = log.take_copy_request() {
            asked.push(request.peer);
            if request.peer == 1 {
                let reply = fixture.wait(peer.donate(request.offsets.clone(), 1));
                log.receive_copy(&request, reply);
            }
        }
    }
    asked
}

#[test]
fn a_silent_peer_is_not_waited_for_while_another_gives_copies() {
    let fixture = Fixture::new(1);
    let whole = pair(&fixture);
    fixture.drive.delete(segment(5));
    let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
    log.mend_from(vec![0, 1]);
    let asked = asked_within(&fixture, &log, &peer, ms(20_000));
    assert_eq!(asked.iter().filter(|peer| **peer == 0).count(), 1);
    assert_eq!(fixture.read_log(&log), whole);
}

#[test]
fn a_segment_that_cannot_be_rewritten_is_tried_once_for_all_its_ranges() {
    let (fixture, config) = (Fixture::new(1), config(FlushPolicy::ALWAYS, 20_000));
    write(&fixture, &config, 101, 200);
    let peer = open(&fixture, PEER, &config);
    fixture.fill(&peer, 101, 200);
    fixture.edit(&segment(0), |bytes| {
        (0..50).for_each(|batch| bytes[batch * 400 + 100] ^= 1);
    });
    let log = fixture.open(&config);
    fixture.wait(scrub(&log)).unwrap();
    fixture.drive.configure(|it| it.capacity_bytes = 0);
    log.mend_from(vec![1]);
    // The pauses allow for six searches in this time.
    let asked = asked_within(&fixture, &log, &peer, ms(5000));
    assert!((51..=6 * 51).contains(&asked.len()), "{}", asked.len());
    let searches = Vec::from_iter(log.damage().iter().map(|it| it.search));
    assert_eq!(searches, [Search::Incomplete; 50]);
}

#[test]
fn a_last_copy_that_fails_to_read_for_a_moment_outlasts_the_mending_of_its_segment() {
    for steps in 0..40 {
        let (fixture, _case) = (Fixture::new(1), Case(format!("after {steps} steps")));
        let whole = pair(&fixture);
        for offset in [1, 3] {
            flip(&fixture, NAME, offset);
        }
        let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
        fixture.wait(scrub(&log)).unwrap();
        flip(&fixture, NAME, 3);
        let copy = fixture.wait(peer.donate(Offset(1)..Offset(2), 1));
        let failure_at = fixture.drive.counts().steps + steps;
        let mut has_failed = false;
        log.mend_from(vec![0]);
        fixture.until(|| {
            if fixture.drive.counts().steps >= failure_at
                && !std::mem::replace(&mut has_failed, true)
            {
                fixture.drive.fail_next(Operation::Read, Fault::Io);
            }
            if let Some(request) = log.take_copy_request() {
                let has_it = request.offsets.start == Offset(1);
                let reply = has_it.then(|| copy.clone());
                log.receive_copy(&request, reply.unwrap_or(CopyReply::Unknown));
            }
            ranges(&log) != [1..2, 3..4]
        });
        fixture.drive.forget_faults();
        assert_eq!(ranges(&log), []);
        assert_eq!(fixture.read_log(&log), whole);
    }
}
