//! Transactions and producers keep their state through damage, placeholders and mending.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use penstock_engine::format::{Batch, BatchBuilder, Compression, Marker};
use penstock_engine::{Error, FlushPolicy, LeaderEpoch, Offset, ReadLimit};

use super::{PEER, THIRD, consumed, copy, flip, mend, open, small};
use crate::damage::ranges;
use crate::fixture::*;
use crate::scrubbing::scrub;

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
        let (fixture, plain) = (Fixture::new(1), || parse(sized(200)));
        let (leader, log) = (open(&fixture, PEER, &small()), fixture.open(&small()));
        for batch in [
            in_transaction(0),
            plain(),
            ending(is_commit),
            plain(),
            plain(),
        ] {
            leader.append(batch, EPOCH).unwrap();
        }
        fixture.hold(&leader);
        fixture.edit(&format!("/{PEER}/{:020}.log", 0), |bytes| {
            bytes[300..].fill(0)
        });
        fixture.wait(scrub(&leader)).unwrap();
        mend(&fixture, &leader, &[]);
        copy(&fixture, &leader, &log);
        assert_eq!(ranges(&log), [1..5]);
        fixture.close(log);

        fixture.truncate(end);
        let log = fixture.open(&small());
        let stable = if end > 2 { end } else { 0 };
        assert_eq!(log.last_stable(Offset(end)), Offset(stable));
        assert_eq!(consumed(&fixture, &log, true).contains(&0), is_commit);
    }
}

#[test]
fn a_truncation_finds_a_producer_s_place_though_its_last_batch_is_damaged() {
    // The byte of the fifth batch: in its records, or in its leader epoch.
    for at in [100, 15] {
        let (fixture, _case) = (Fixture::new(1), Case(format!("byte {at}")));
        let batch = |sequence| {
            let mut builder = BatchBuilder::new(Compression::None);
            builder.producer(7, 0, sequence);
            builder.push(0, None, Some(&[0; 130])).finish()
        };
        let log = fixture.open(&small());
        (0..5).for_each(|sequence| _ = log.put(batch(sequence)));
        fixture.fill(&log, 1, 200);
        (5..10).for_each(|sequence| _ = log.put(batch(sequence)));
        fixture.close(log);
        fixture.edit(&segment(0), |bytes| bytes[800 + at] ^= 0xf0);
        fixture.truncate(6);
        let log = fixture.open(&small());
        assert_eq!(log.put(batch(5)).base_offset, Offset(6));
    }
}

#[test]
fn a_deposed_leader_s_marker_aborts_nothing_in_the_log_that_it_mends() {
    let (fixture, plain) = (Fixture::new(1), || parse(sized(200)));
    let (log, peer) = (fixture.open(&small()), open(&fixture, PEER, &small()));
    for batch in [in_transaction(0), plain(), plain(), plain(), ending(false)] {
        peer.append(batch, LeaderEpoch(1)).unwrap();
    }
    log.append(in_transaction(0), LeaderEpoch(1)).unwrap();
    for batch in [ending(false), in_transaction(1), ending(true), plain()] {
        log.append(batch, LeaderEpoch(2)).unwrap();
    }
    fixture.hold(&peer);
    fixture.hold(&log);
    flip(&fixture, NAME, 0);
    fixture.wait(scrub(&log)).unwrap();
    mend(&fixture, &log, &[Some(&peer)]);
    assert_eq!(ranges(&log), []);
    let read = fixture.wait(log.read_committed(Offset(2), END, ReadLimit::Strict(1000)));
    assert_eq!(read.unwrap().unwrap().1, []);
}

#[test]
fn a_crash_while_a_rebuilt_index_is_saved_shows_no_aborted_record() {
    for step in 0..80 {
        let (fixture, _case) = (Fixture::new(step), Case(format!("step {step}")));
        let log = fixture.open(&small());
        log.append(in_transaction(0), EPOCH).unwrap();
        log.append(ending(false), EPOCH).unwrap();
        fixture.fill(&log, 5, 200);
        fixture.close(log);
        fixture.edit(&segment(0), |bytes| bytes[270] ^= 1);
        fixture.drive.delete(segment(0).replace(".log", ".idx"));
        let log = fixture.open(&small());
        let read = fixture.wait(log.read_committed(Offset(0), END, ReadLimit::Strict(1000)));
        assert!(matches!(read, Err(Error::Corrupt { .. })));
        fixture.sleep(Duration::from_micros(step * 100));
        let fixture = fixture.kill();
        assert!(!consumed(&fixture, &fixture.open(&small()), true).contains(&0));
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
        let (fixture, mut rng) = (Fixture::new(seed), Rng::with_seed(seed));
        let [ours, peers, thirds] =
            [(); 3].map(|()| config(FlushPolicy::ALWAYS, rng.u32(300..3000)));
        let (log, peer) = (fixture.open(&ours), open(&fixture, PEER, &peers));
        let committed = write_transactions(&log, &mut rng);
        fixture.hold(&log);
        log.note_committed(END);
        copy(&fixture, &log, &peer);
        fixture.close(log);

        let (names, loses_indexes) = (fixture.drive.names(FOLDER), rng.bool());
        let segments = Vec::from_iter(names.iter().filter(|name| name.ends_with(".log")));
        for _ in 0..4 {
            let path = format!("{FOLDER}/{}", rng.choice(&segments).unwrap());
            fixture.edit(&path, |bytes| {
                let at = rng.usize(..bytes.len());
                bytes[at] ^= 1 << rng.u8(..8);
            });
        }
        if segments.len() > 1 && rng.bool() {
            fixture.drive.delete(format!(
                "{FOLDER}/{}",
                segments[rng.usize(..segments.len() - 1)]
            ));
        }
        for name in names
            .iter()
            .filter(|name| loses_indexes && name.ends_with(".idx"))
        {
            fixture.drive.delete(format!("{FOLDER}/{name}"));
        }

        let (log, third) = (fixture.open(&ours), open(&fixture, THIRD, &thirds));
        fixture.wait(scrub(&log)).unwrap();
        mend(&fixture, &log, &[None]);
        copy(&fixture, &log, &third);
        let damaged = ranges(&log);
        let is_sound = |offset: &i64| !damaged.iter().any(|range| range.contains(offset));
        let sound = Vec::from_iter(committed.iter().copied().filter(is_sound));
        for replica in [&log, &third] {
            assert_eq!(replica.last_stable(replica.ends().held), peer.ends().held);
            let seen = consumed(&fixture, replica, true);
            assert!(seen.iter().all(|offset| sound.contains(offset)), "{seen:?}");
            assert!(loses_indexes || seen == sound, "{seen:?} of {sound:?}");
            let sequences =
                |log: &Running| Vec::from_iter(log.producers().iter().map(|it| it.last_sequence));
            assert_eq!(sequences(replica), sequences(&peer));
        }
        for replica in [&log, &third] {
            mend(&fixture, replica, &[Some(&peer)]);
            assert_eq!(fixture.read_log(replica), fixture.read_log(&peer));
            assert_eq!(consumed(&fixture, replica, true), committed);
        }
    });
}
