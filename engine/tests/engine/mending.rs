//! Damaged ranges are mended from other replicas, copied as placeholders, and never misread.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use penstock_engine::disk::Clock;
use penstock_engine::disk::sim::{Fault, Operation};
use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker, Record, Scratch};
use penstock_engine::{
    CopyReply, DamageKind, Error, Fetch, FlushPolicy, LeaderEpoch, LogConfig, Offset, ReadLimit,
    Records, Search,
};

use crate::damage::{ranges, write};
use crate::rig::*;
use crate::scrubbing::scrub;

const PEER: &str = "events-1";
const THIRD: &str = "events-2";

fn small() -> LogConfig {
    config(FlushPolicy::ALWAYS, 1000)
}

fn open(rig: &Rig, name: &str, config: &LogConfig) -> Running {
    rig.try_open(name, config).unwrap()
}

/// Flips a bit in the record at `offset` of a log of 200-byte batches.
pub fn flip(rig: &Rig, name: &str, offset: usize) {
    let path = format!("/{name}/{:020}.log", offset / 5 * 5);
    rig.edit(&path, |bytes| bytes[offset % 5 * 200 + 100] ^= 1);
}

/// Two replicas of twelve batches, in segments of five.
fn pair(rig: &Rig) -> Vec<u8> {
    write(rig, &small(), 12, 200);
    let peer = open(rig, PEER, &small());
    rig.fill(&peer, 12, 200);
    let whole = rig.read_log(&peer);
    rig.close(peer);
    whole
}

/// Carries `log`'s requests to `peers` until none has come for a minute. `None` is a peer that is down.
pub fn mend(rig: &Rig, log: &Running, peers: &[Option<&Running>]) {
    log.mend_from((0..peers.len() as i32).collect());
    let (clock, mut asked) = (rig.executor.clock(), Vec::new());
    let mut quiet_at = clock.now() + ms(60_000);
    while clock.now() < quiet_at && log.is_open() {
        rig.sleep(ms(50));
        let Some(request) = log.take_copy_request() else {
            continue;
        };
        if !asked.contains(&request) {
            quiet_at = clock.now() + ms(60_000);
            asked.push(request.clone());
        }
        if let Some(peer) = peers[request.peer as usize] {
            let reply = rig.wait(peer.donate(request.offsets.clone(), 500));
            log.receive_copy(&request, reply);
        }
    }
}

/// Copies `leader` as a follower would, with placeholders for what it can't read.
pub fn copy(rig: &Rig, leader: &Running, follower: &Running) {
    while let from = follower.ends().log_end_offset
        && from < leader.ends().written
    {
        let read = rig.wait(leader.read_stored(from, END, ReadLimit::WholeBatches(1)));
        let batch = match read {
            Err(Error::Corrupt { .. }) => rig.wait(leader.placeholder(from, END)).unwrap().unwrap(),
            read => {
                let bytes = rig.wait(bytes_of(rig.store.disk(), &read.unwrap().unwrap()));
                parse(bytes.unwrap().into())
            }
        };
        follower.append_copy(batch).unwrap();
    }
    rig.hold(follower);
}

/// The offsets that a consumer is given, which passes over each range that is refused.
pub fn consumed(rig: &Rig, log: &Running, is_committed: bool) -> Vec<i64> {
    let (mut from, mut offsets) = (Offset(0), Vec::new());
    let (until, limit) = (
        log.last_stable(log.ends().held),
        ReadLimit::WholeBatches(700),
    );
    while from < until {
        let fetched = match rig.wait(log.fetch(Fetch {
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
            Records::Stored(slice) => {
                Bytes::from(rig.wait(bytes_of(rig.store.disk(), &slice)).unwrap())
            }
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
    each_rig(5, |rig| {
        let whole = pair(&rig);
        for (ours, peers) in [(1, 0), (2, 3), (11, 10)] {
            flip(&rig, NAME, ours);
            flip(&rig, PEER, peers);
        }
        rig.drive.delete(segment(5));
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        for log in [&log, &peer] {
            rig.wait(scrub(log)).unwrap();
        }
        assert_eq!(ranges(&log), [1..3, 5..10, 11..12]);
        mend(&rig, &log, &[None, Some(&peer)]);
        mend(&rig, &peer, &[Some(&log)]);
        let rig = rig.cut_power();
        for name in [NAME, PEER] {
            let log = open(&rig, name, &small());
            assert_eq!((ranges(&log), rig.read_log(&log)), (vec![], whole.clone()));
        }
    });
}

#[test]
fn a_missing_segment_is_mended_but_for_the_batch_that_no_replica_has() {
    each_rig(3, |rig| {
        pair(&rig);
        rig.drive.delete(segment(5));
        flip(&rig, PEER, 7);
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        mend(&rig, &log, &[Some(&peer)]);
        assert_eq!(log.damage()[0].search, Search::Exhausted);
        rig.close(log);
        // The placeholder alone says as much as the checkpoint did.
        rig.lose_checkpoint();
        let log = rig.open(&small());
        mend(&rig, &log, &[]);
        assert_eq!(log.damage()[0].kind, DamageKind::Local);
        assert_eq!(
            consumed(&rig, &log, false),
            [0, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11]
        );
        let read = rig.wait(log.read(Offset(7), END, ReadLimit::Strict(1000)));
        assert!(matches!(read, Err(Error::Corrupt { .. })));
    });
}

#[test]
fn a_batch_of_another_leader_epoch_is_no_copy() {
    let rig = Rig::new(1);
    write(&rig, &small(), 3, 200);
    flip(&rig, NAME, 1);
    let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
    for _ in 0..3 {
        peer.append(parse(sized(200)), LeaderEpoch(2)).unwrap();
    }
    rig.hold(&peer);
    mend(&rig, &log, &[Some(&peer)]);
    assert_eq!(ranges(&log), [1..2]);
}

#[test]
fn bytes_that_read_well_again_need_no_peer() {
    let rig = Rig::new(1);
    let whole = pair(&rig);
    flip(&rig, NAME, 3);
    let log = rig.open(&small());
    rig.wait(scrub(&log)).unwrap();
    assert_eq!(ranges(&log), [3..4]);
    flip(&rig, NAME, 3);
    mend(&rig, &log, &[]);
    assert_eq!(rig.read_log(&log), whole);
}

#[test]
fn bytes_that_read_well_again_are_served_though_the_rest_of_their_range_is_bad() {
    for has_peer in [false, true] {
        let rig = Rig::new(1);
        pair(&rig);
        for (name, offset) in [(NAME, 1), (NAME, 2), (NAME, 3), (PEER, 2), (PEER, 3)] {
            flip(&rig, name, offset);
        }
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        rig.wait(scrub(&log)).unwrap();
        assert_eq!(ranges(&log), [1..4]);
        flip(&rig, NAME, 2);
        mend(&rig, &log, &[has_peer.then_some(&peer)]);
        assert_eq!(ranges(&log), [1..2, 3..4][has_peer.into()..]);
    }
}

#[test]
fn copied_offsets_are_passed_over_only_once_they_are_given_up_and_no_replica_has_them() {
    let rig = Rig::new(1);
    write(&rig, &small(), 4, 200);
    flip(&rig, NAME, 2);
    let (leader, follower) = (rig.open(&small()), open(&rig, PEER, &small()));
    assert!(
        rig.wait(leader.placeholder(Offset(2), END))
            .unwrap()
            .is_none()
    );
    mend(&rig, &leader, &[]);
    copy(&rig, &leader, &follower);
    assert_eq!(
        rig.wait(follower.donate(Offset(2)..Offset(3), 1)),
        CopyReply::Absent
    );

    let fetch = Fetch {
        from: Offset(2),
        until: END,
        limit: ReadLimit::Strict(1000),
        is_committed: false,
    };
    // A peer whose disk was emptied has no copy, and that is nobody's decision.
    let emptied = open(&rig, THIRD, &small());
    for peer in [Some(&emptied), None, Some(&leader)] {
        if peer.is_none() {
            follower.give_up_copied_damage();
        }
        mend(&rig, &follower, &[peer]);
        assert!(matches!(
            rig.wait(follower.fetch(fetch)),
            Err(Error::Corrupt { .. })
        ));
    }
    mend(&rig, &follower, &[]);
    let rig = rig.cut_power();
    let follower = open(&rig, PEER, &small());
    assert_eq!(follower.damage()[0].kind, DamageKind::Lost);
    let third = open(&rig, THIRD, &small());
    copy(&rig, &follower, &third);
    assert_eq!(third.damage()[0].kind, DamageKind::Lost);
    let records = rig.wait(follower.fetch(fetch)).unwrap().unwrap().records;
    assert!(matches!(records, Records::Stored(slice) if slice.base_offset == Offset(3)));
}

#[test]
fn a_power_cut_at_any_step_of_mending_leaves_the_range_or_its_batches() {
    for step in 0.. {
        let (rig, _case) = (Rig::new(step), Case(format!("step {step}")));
        let whole = pair(&rig);
        flip(&rig, NAME, 11);
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        let reply = rig.wait(peer.donate(Offset(11)..Offset(12), 500));
        let first = rig.drive.counts().steps;
        log.mend_from(vec![0]);
        let is_cut = || rig.drive.counts().steps >= first + step;
        rig.until(|| {
            if let Some(request) = log.take_copy_request() {
                log.receive_copy(&request, reply.clone());
            }
            is_cut() || log.damage().is_empty()
        });
        let is_over = !is_cut();
        let rig = rig.cut_power();
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        assert!(consumed(&rig, &log, false).starts_with(&Vec::from_iter(0..11)));
        mend(&rig, &log, &[Some(&peer)]);
        assert_eq!(rig.read_log(&log), whole);
        if is_over {
            return assert!(step > 10);
        }
    }
}

/// Answers `log`'s requests for `time` from `peer`, if they are for peer 1. Gives whom each was for.
fn asked_within(rig: &Rig, log: &Running, peer: &Running, time: Duration) -> Vec<i32> {
    let (clock, mut asked) = (rig.executor.clock(), Vec::new());
    let end = clock.now() + time;
    while clock.now() < end {
        rig.sleep(ms(1));
        if let Some(request) = log.take_copy_request() {
            asked.push(request.peer);
            if request.peer == 1 {
                let reply = rig.wait(peer.donate(request.offsets.clone(), 1));
                log.receive_copy(&request, reply);
            }
        }
    }
    asked
}

#[test]
fn a_silent_peer_is_not_waited_for_while_another_gives_copies() {
    let rig = Rig::new(1);
    let whole = pair(&rig);
    rig.drive.delete(segment(5));
    let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
    log.mend_from(vec![0, 1]);
    let asked = asked_within(&rig, &log, &peer, ms(20_000));
    assert_eq!(asked.iter().filter(|peer| **peer == 0).count(), 1);
    assert_eq!(rig.read_log(&log), whole);
}

#[test]
fn a_segment_that_cannot_be_rewritten_is_tried_once_for_all_its_ranges() {
    let (rig, config) = (Rig::new(1), config(FlushPolicy::ALWAYS, 20_000));
    write(&rig, &config, 101, 200);
    let peer = open(&rig, PEER, &config);
    rig.fill(&peer, 101, 200);
    rig.edit(&segment(0), |bytes| {
        (0..50).for_each(|batch| bytes[batch * 400 + 100] ^= 1);
    });
    let log = rig.open(&config);
    rig.wait(scrub(&log)).unwrap();
    rig.drive.configure(|it| it.capacity_bytes = 0);
    log.mend_from(vec![1]);
    // The pauses allow for six searches in this time.
    let asked = asked_within(&rig, &log, &peer, ms(5000));
    assert!((51..=6 * 51).contains(&asked.len()), "{}", asked.len());
    let searches = Vec::from_iter(log.damage().iter().map(|it| it.search));
    assert_eq!(searches, [Search::Incomplete; 50]);
}

#[test]
fn a_last_copy_that_fails_to_read_for_a_moment_outlasts_the_mending_of_its_segment() {
    for steps in 0..40 {
        let (rig, _case) = (Rig::new(1), Case(format!("after {steps} steps")));
        let whole = pair(&rig);
        for offset in [1, 3] {
            flip(&rig, NAME, offset);
        }
        let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
        rig.wait(scrub(&log)).unwrap();
        flip(&rig, NAME, 3);
        let copy = rig.wait(peer.donate(Offset(1)..Offset(2), 1));
        let failure_at = rig.drive.counts().steps + steps;
        let mut has_failed = false;
        log.mend_from(vec![0]);
        rig.until(|| {
            if rig.drive.counts().steps >= failure_at && !std::mem::replace(&mut has_failed, true) {
                rig.drive.fail_next(Operation::Read, Fault::Io);
            }
            if let Some(request) = log.take_copy_request() {
                let has_it = request.offsets.start == Offset(1);
                let reply = has_it.then(|| copy.clone());
                log.receive_copy(&request, reply.unwrap_or(CopyReply::Unknown));
            }
            ranges(&log) != [1..2, 3..4]
        });
        rig.drive.forget_faults();
        assert_eq!(ranges(&log), []);
        assert_eq!(rig.read_log(&log), whole);
    }
}

fn in_transaction(sequence: i32) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    builder.producer(7, 0, sequence).transactional();
    parse(builder.push(0, None, Some(&[0; 130])).finish())
}

fn ending(commit: bool) -> Batch {
    let marker = Marker {
        commit,
        coordinator_epoch: 0,
    };
    Batch::from_marker(7, 0, marker, 0)
}

#[test]
fn a_truncation_inside_a_placeholder_keeps_the_markers_before_the_cut() {
    for (is_commit, end) in [(false, 2), (false, 4), (true, 4)] {
        let (rig, plain) = (Rig::new(1), || parse(sized(200)));
        let (leader, log) = (open(&rig, PEER, &small()), rig.open(&small()));
        for batch in [
            in_transaction(0),
            plain(),
            ending(is_commit),
            plain(),
            plain(),
        ] {
            leader.append(batch, EPOCH).unwrap();
        }
        rig.hold(&leader);
        rig.edit(&format!("/{PEER}/{:020}.log", 0), |bytes| {
            bytes[300..].fill(0)
        });
        rig.wait(scrub(&leader)).unwrap();
        mend(&rig, &leader, &[]);
        copy(&rig, &leader, &log);
        assert_eq!(ranges(&log), [1..5]);
        rig.close(log);

        rig.truncate(end);
        let log = rig.open(&small());
        let stable = if end > 2 { end } else { 0 };
        assert_eq!(log.last_stable(Offset(end)), Offset(stable));
        assert_eq!(consumed(&rig, &log, true).contains(&0), is_commit);
    }
}

#[test]
fn a_truncation_finds_a_producer_s_place_though_its_last_batch_is_damaged() {
    // The byte of the fifth batch: in its records, or in its leader epoch.
    for at in [100, 15] {
        let (rig, _case) = (Rig::new(1), Case(format!("byte {at}")));
        let batch = |sequence| {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.producer(7, 0, sequence);
            builder.push(0, None, Some(&[0; 130])).finish()
        };
        let log = rig.open(&small());
        (0..5).for_each(|sequence| _ = log.put(batch(sequence)));
        rig.fill(&log, 1, 200);
        (5..10).for_each(|sequence| _ = log.put(batch(sequence)));
        rig.close(log);
        rig.edit(&segment(0), |bytes| bytes[800 + at] ^= 0xf0);
        rig.truncate(6);
        let log = rig.open(&small());
        assert_eq!(log.put(batch(5)).base_offset, Offset(6));
    }
}

#[test]
fn a_deposed_leader_s_marker_aborts_nothing_in_the_log_that_it_mends() {
    let (rig, plain) = (Rig::new(1), || parse(sized(200)));
    let (log, peer) = (rig.open(&small()), open(&rig, PEER, &small()));
    for batch in [in_transaction(0), plain(), plain(), plain(), ending(false)] {
        peer.append(batch, LeaderEpoch(1)).unwrap();
    }
    log.append(in_transaction(0), LeaderEpoch(1)).unwrap();
    for batch in [ending(false), in_transaction(1), ending(true), plain()] {
        log.append(batch, LeaderEpoch(2)).unwrap();
    }
    rig.hold(&peer);
    rig.hold(&log);
    flip(&rig, NAME, 0);
    rig.wait(scrub(&log)).unwrap();
    mend(&rig, &log, &[Some(&peer)]);
    assert_eq!(ranges(&log), []);
    let read = rig.wait(log.read_committed(Offset(2), END, ReadLimit::Strict(1000)));
    assert_eq!(read.unwrap().unwrap().1, []);
}

#[test]
fn a_crash_while_a_rebuilt_index_is_saved_shows_no_aborted_record() {
    for step in 0..80 {
        let (rig, _case) = (Rig::new(step), Case(format!("step {step}")));
        let log = rig.open(&small());
        log.append(in_transaction(0), EPOCH).unwrap();
        log.append(ending(false), EPOCH).unwrap();
        rig.fill(&log, 5, 200);
        rig.close(log);
        rig.edit(&segment(0), |bytes| bytes[270] ^= 1);
        rig.drive.delete(segment(0).replace(".log", ".idx"));
        let log = rig.open(&small());
        let read = rig.wait(log.read_committed(Offset(0), END, ReadLimit::Strict(1000)));
        assert!(matches!(read, Err(Error::Corrupt { .. })));
        rig.sleep(Duration::from_micros(step * 100));
        let rig = rig.kill();
        assert!(!consumed(&rig, &rig.open(&small()), true).contains(&0));
    }
}

/// Appends interleaved transactions, and gives the offsets of the records that commit.
fn write_transactions(log: &Running, rng: &mut Rng) -> Vec<i64> {
    let (mut open, mut sequences) = (BTreeMap::<i64, Vec<i64>>::new(), [0; 3]);
    let mut committed = Vec::new();
    let choices = Vec::from_iter((0..60).map(|_| (rng.i64(0..3), rng.u8(0..5))));
    for (id, action) in choices.into_iter().chain([(0, 0), (1, 1), (2, 0)]) {
        let batch = if action < 2 {
            let marker = Marker {
                commit: action == 1,
                coordinator_epoch: 0,
            };
            committed.extend(
                open.remove(&id)
                    .filter(|_| marker.commit)
                    .into_iter()
                    .flatten(),
            );
            Batch::from_marker(id, 0, marker, 0)
        } else {
            open.entry(id)
                .or_default()
                .push(log.ends().log_end_offset.0);
            let mut builder = BatchBuilder::new(Compression::None);
            builder
                .producer(id, 0, sequences[id as usize])
                .transactional();
            sequences[id as usize] += 1;
            parse(builder.push(0, None, Some(&[0; 20])).finish())
        };
        log.append(batch, EPOCH).unwrap();
    }
    committed.sort();
    committed
}

#[test]
fn no_damage_shows_an_aborted_record_or_hides_a_sound_committed_one() {
    each_seed(150, |seed| {
        let (rig, mut rng) = (Rig::new(seed), Rng::with_seed(seed));
        let [ours, peers, thirds] =
            [(); 3].map(|()| config(FlushPolicy::ALWAYS, rng.u32(300..3000)));
        let (log, peer) = (rig.open(&ours), open(&rig, PEER, &peers));
        let committed = write_transactions(&log, &mut rng);
        rig.hold(&log);
        log.note_committed(END);
        copy(&rig, &log, &peer);
        rig.close(log);

        let (names, loses_indexes) = (rig.drive.names(FOLDER), rng.bool());
        let segments = Vec::from_iter(names.iter().filter(|name| name.ends_with(".log")));
        for _ in 0..4 {
            let path = format!("{FOLDER}/{}", rng.choice(&segments).unwrap());
            rig.edit(&path, |bytes| {
                let at = rng.usize(..bytes.len());
                bytes[at] ^= 1 << rng.u8(..8);
            });
        }
        if segments.len() > 1 && rng.bool() {
            rig.drive.delete(format!(
                "{FOLDER}/{}",
                segments[rng.usize(..segments.len() - 1)]
            ));
        }
        for name in names
            .iter()
            .filter(|name| loses_indexes && name.ends_with(".idx"))
        {
            rig.drive.delete(format!("{FOLDER}/{name}"));
        }

        let (log, third) = (rig.open(&ours), open(&rig, THIRD, &thirds));
        rig.wait(scrub(&log)).unwrap();
        mend(&rig, &log, &[None]);
        copy(&rig, &log, &third);
        let damaged = ranges(&log);
        let is_sound = |offset: &i64| !damaged.iter().any(|range| range.contains(offset));
        let sound = Vec::from_iter(committed.iter().copied().filter(is_sound));
        for replica in [&log, &third] {
            assert_eq!(replica.last_stable(replica.ends().held), peer.ends().held);
            let seen = consumed(&rig, replica, true);
            assert!(seen.iter().all(|offset| sound.contains(offset)), "{seen:?}");
            assert!(loses_indexes || seen == sound, "{seen:?} of {sound:?}");
            let sequences =
                |log: &Running| Vec::from_iter(log.producers().iter().map(|it| it.last_sequence));
            assert_eq!(sequences(replica), sequences(&peer));
        }
        for replica in [&log, &third] {
            mend(&rig, replica, &[Some(&peer)]);
            assert_eq!(rig.read_log(replica), rig.read_log(&peer));
            assert_eq!(consumed(&rig, replica, true), committed);
        }
    });
}
