//! The checker on good histories, and on a bad one of each kind.

use penstock_check::{Acks, History, Place, RecordId, Violation};

fn id(number: u64) -> RecordId {
    RecordId {
        producer: 1,
        number,
    }
}

fn at(leader_epoch: i32, offset: i64) -> Place {
    Place {
        leader_epoch,
        offset,
    }
}

/// Five records are sent, and the first three acknowledged in epoch 0.
fn three_acknowledged(acks: Acks) -> History {
    let mut history = History::default();
    (0..5).for_each(|number| history.sent(id(number)));
    for number in 0..3 {
        history.acknowledged(id(number), at(0, number as i64), acks);
    }
    history
}

fn log(numbers: &[u64]) -> Vec<(i64, RecordId)> {
    (0..).zip(numbers.iter().copied().map(id)).collect()
}

fn violations(history: &History, numbers: &[u64]) -> Vec<Violation> {
    history.check(0, &log(numbers)).violations
}

fn lost(number: u64) -> Violation {
    Violation::Lost {
        record: id(number),
        place: at(0, number as i64),
    }
}

#[test]
fn a_write_without_an_answer_may_be_there_or_not() {
    let history = three_acknowledged(Acks::All);
    for numbers in [&[0, 1, 2][..], &[0, 1, 2, 4], &[0, 1, 2, 3, 4]] {
        let verdict = history.check(0, &log(numbers));
        assert_eq!((verdict.acknowledged, verdict.forfeited), (3, 0));
        assert_eq!(verdict.violations, []);
    }
}

#[test]
fn a_missing_or_replaced_record_is_lost_once_however_often_it_was_acknowledged() {
    let mut history = three_acknowledged(Acks::All);
    history.acknowledged(id(2), at(0, 2), Acks::All);
    history.elected(1, None);
    assert_eq!(violations(&history, &[0, 1]), [lost(2)]);
    assert_eq!(violations(&history, &[0, 3, 4]), [lost(1), lost(2)]);
    assert_eq!(history.check(0, &[]).lost(), 3);
}

#[test]
fn an_allowance_covers_only_its_offsets_and_earlier_epochs() {
    let mut history = three_acknowledged(Acks::All);
    history.elected(1, Some(2));
    let verdict = history.check(0, &log(&[0, 1]));
    assert_eq!((verdict.forfeited, verdict.violations), (1, vec![]));
    assert_eq!(violations(&history, &[0]), [lost(1)]);

    let (record, place) = (id(3), at(1, 2));
    history.acknowledged(record, place, Acks::All);
    assert_eq!(
        violations(&history, &[0, 1]),
        [Violation::Lost { record, place }]
    );
}

#[test]
fn acks_1_may_be_lost_only_by_a_change_of_leader_before_it_is_committed() {
    let mut history = three_acknowledged(Acks::Leader);
    assert_eq!(violations(&history, &[0, 1]), [lost(2)]);
    history.elected(1, None);
    assert_eq!(history.check(0, &[]).forfeited, 3);
    history.shown(at(0, 2));
    assert_eq!(violations(&history, &[0]), [lost(1)]);
}

#[test]
fn what_was_read_must_stay() {
    let mut history = three_acknowledged(Acks::All);
    let (record, place) = (id(3), at(0, 3));
    history.read(record, place);
    assert_eq!(
        violations(&history, &[0, 1, 2, 4]),
        [Violation::Retracted { record, place }]
    );
}

#[test]
fn an_offset_has_one_value_even_after_retention() {
    let mut history = three_acknowledged(Acks::All);
    assert_eq!(history.check(3, &[]).violations, []);
    history.read(id(4), at(0, 1));
    let (one, other) = (id(1), id(4));
    assert_eq!(
        history.check(3, &[]).violations,
        [Violation::TwoValues {
            offset: 1,
            one,
            other
        }]
    );
}

#[test]
fn a_second_copy_is_found_even_if_retention_has_the_first() {
    let history = three_acknowledged(Acks::All);
    let doubled = [Violation::Doubled {
        record: id(1),
        first: 1,
        second: 3,
    }];
    assert_eq!(violations(&history, &[0, 1, 2, 1]), doubled);
    let verdict = history.check(3, &[(3, id(1))]);
    assert_eq!(
        (verdict.duplicated(), verdict.violations),
        (1, doubled.into())
    );
}

#[test]
fn order_holds_within_a_producer_and_not_between_them() {
    let mut history = three_acknowledged(Acks::All);
    let reordered = Violation::Reordered {
        record: id(3),
        offset: 4,
        overtaker: id(4),
    };
    assert_eq!(violations(&history, &[0, 1, 2, 4, 3]), [reordered]);

    let other = RecordId {
        producer: 0,
        number: 0,
    };
    history.sent(other);
    assert_eq!(history.check(3, &[(3, other), (4, id(3))]).violations, []);
}

#[test]
fn a_record_that_nobody_sent_is_found() {
    let invented = Violation::Invented {
        record: id(9),
        offset: 3,
    };
    assert_eq!(
        violations(&three_acknowledged(Acks::All), &[0, 1, 2, 9]),
        [invented]
    );
}

#[test]
fn a_high_watermark_goes_back_only_as_far_as_an_election_may_lose() {
    let judge = |shown: &[Place]| {
        let mut history = History::default();
        history.elected(1, None);
        history.elected(2, Some(4));
        shown.iter().for_each(|place| history.shown(*place));
        violations(&history, &[])
    };
    let back = |from, to| [Violation::WentBack { from, to }];
    assert_eq!(judge(&[at(1, 9), at(0, 7), at(3, 4)]), []);
    assert_eq!(judge(&[at(0, 7), at(0, 6)]), back(7, at(0, 6)));
    assert_eq!(judge(&[at(0, 7), at(1, 6)]), back(7, at(1, 6)));
    assert_eq!(judge(&[at(0, 7), at(2, 3)]), back(4, at(2, 3)));
    assert_eq!(judge(&[at(2, 7), at(3, 6)]), back(7, at(3, 6)));
}
