//! Compaction of a log that has damaged batches.

use penstock_engine::{CopyReply, DamageKind};

use super::*;
use crate::damage::ranges;
use crate::mending::{copy, mend};
use crate::scrubbing::scrub;

#[test]
fn a_lost_commit_marker_ends_its_transaction_for_as_long_as_that_has_records() {
    let (fixture, config) = (Fixture::new(1), compacted(1000, eager()));
    let open = |name| fixture.try_open(name, &config).unwrap();
    let (first, second) = (open(NAME), open("events-1"));
    first.put(transactional(7, 1));
    first.append(marker(7, true), EPOCH).unwrap();
    first.put(keyed(2, true));
    fixture.hold(&first);
    first.note_committed(END);
    let marker_at = transactional(7, 1).len();
    fixture.edit(&segment(0), |bytes| bytes[marker_at + 70] ^= 1);
    fixture.wait(scrub(&first)).unwrap();
    mend(&fixture, &first, &[]);
    copy(&fixture, &first, &second);
    second.give_up_copied_damage();
    mend(&fixture, &second, &[]);
    compact(&fixture, &second);

    let third = open("events-2");
    copy(&fixture, &second, &third);
    assert_eq!(third.last_stable(Offset(3)), Offset(3));
    assert_eq!(second.damage()[0].kind, DamageKind::Lost);

    second.put(keyed(1, true));
    compact(&fixture, &second);
    assert_eq!(ranges(&second), []);
}

#[test]
fn a_compacted_copy_is_taken_only_once_the_records_that_supersede_its_own_are_committed() {
    let (fixture, config) = (Fixture::new(1), compacted(1000, eager()));
    let open = |name| fixture.try_open(name, &config).unwrap();
    let (log, peer) = (open(NAME), open("events-1"));
    peer.put(keyed(1, true));
    fixture.hold(&peer);
    copy(&fixture, &peer, &log);
    peer.put(keyed(1, true));
    compact(&fixture, &peer);
    fixture.edit(&segment(0), |bytes| bytes[100] ^= 1);
    fixture.wait(scrub(&log)).unwrap();

    mend(&fixture, &log, &[Some(&peer)]);
    assert_eq!((log.damage().len(), log.cleanup().reach), (1, Offset(0)));
    copy(&fixture, &peer, &log);
    log.note_committed(END);
    mend(&fixture, &log, &[Some(&peer)]);
    assert!(log.damage().is_empty());
}

/// A compacted log of one record, and a copy of it in `events-1`.
fn log_and_earlier(fixture: &Fixture) -> (Running, Running) {
    let open = |name| fixture.try_open(name, &compacted(1000, eager())).unwrap();
    let (log, earlier) = (open(NAME), open("events-1"));
    log.put(keyed(1, true));
    fixture.hold(&log);
    copy(fixture, &log, &earlier);
    (log, earlier)
}

#[test]
fn an_earlier_log_gives_no_record_whose_tombstone_it_may_have_missed() {
    for has_missed_deletions in [false, true] {
        let fixture = Fixture::new(1);
        let (log, earlier) = log_and_earlier(&fixture);
        if has_missed_deletions {
            log.put(keyed(1, false));
            compact_alone(&fixture, &log);
        }
        fixture.edit(&segment(0), |bytes| bytes[30] ^= 1);
        fixture.wait(scrub(&log)).unwrap();
        assert_eq!(ranges(&log), [0..1]);
        let reply = fixture.wait(log.copy_from_earlier(&earlier, Offset(0)..Offset(1), 1));
        assert_eq!(matches!(reply, CopyReply::Found(_)), !has_missed_deletions);
        let is_needed = fixture.wait(log.may_need_earlier(&earlier, Offset(0)));
        assert_eq!(is_needed, !has_missed_deletions);
    }
}

#[test]
fn an_earlier_log_is_needed_until_its_damaged_ranges_have_been_read_again() {
    for has_passed in [false, true] {
        let fixture = Fixture::new(1);
        let (log, earlier) = log_and_earlier(&fixture);
        let earlier_segment = segment(0).replace(NAME, "events-1");
        for (damaged, path) in [(&log, &segment(0)), (&earlier, &earlier_segment)] {
            fixture.edit(path, |bytes| bytes[30] ^= 1);
            fixture.wait(scrub(damaged)).unwrap();
        }
        if has_passed {
            fixture.edit(&earlier_segment, |bytes| bytes[30] ^= 1);
        }
        assert!(fixture.wait(log.may_need_earlier(&earlier, Offset(0))));
        earlier.mend_from(Vec::new());
        fixture.sleep(ms(100));
        let reply = fixture.wait(log.copy_from_earlier(&earlier, Offset(0)..Offset(1), 1));
        assert_eq!(matches!(reply, CopyReply::Found(_)), has_passed);
        assert_eq!(
            fixture.wait(log.may_need_earlier(&earlier, Offset(0))),
            has_passed
        );
    }
}
