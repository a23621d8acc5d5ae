//! Each way in which a history of transactions can be wrong.

use penstock_check::{Output, TransactionHistory, TransactionViolation, TransactionViolation::*};

/// A transaction for input 0 of stream 0, with a record in each of two partitions.
fn begin(history: &mut TransactionHistory) -> [Output; 2] {
    let (transaction, number) = (history.began(0, 0), 0);
    let outputs = [0, 1].map(|partition| Output {
        transaction,
        partition,
        number,
    });
    outputs.iter().for_each(|output| history.sent(*output));
    outputs
}

fn check(history: &TransactionHistory, log: &[Output], position: i64) -> Vec<TransactionViolation> {
    history.check(log, &[(0, position)].into())
}

fn not_once(position: i64, input: i64, times: usize) -> TransactionViolation {
    NotOnce {
        stream: 0,
        position,
        input,
        times,
    }
}

#[test]
fn what_may_be_there_follows_from_how_far_the_commit_got() {
    let mut history = TransactionHistory::default();
    let [a, b] = begin(&mut history);
    assert_eq!(check(&history, &[], 0), []);
    assert_eq!(check(&history, &[a, b], 1), [Uncommitted(a)]);
    history.asked_to_commit(0);
    assert_eq!(check(&history, &[], 0), []);
    assert_eq!(check(&history, &[a, b], 1), []);
    assert_eq!(check(&history, &[a], 1), [Partial(b)]);
    history.committed(0);
    assert_eq!(check(&history, &[], 0), [Lost(a)]);
    assert_eq!(check(&history, &[a, b, a], 1), [Doubled(a)]);
    let stray = Output { number: 9, ..a };
    assert_eq!(check(&history, &[a, b, stray], 1), [Invented(stray)]);
}

#[test]
fn a_read_must_follow_the_request_to_commit_and_must_last() {
    let mut history = TransactionHistory::default();
    let [a, b] = begin(&mut history);
    history.read(a);
    history.asked_to_commit(0);
    history.read(b);
    assert_eq!(check(&history, &[a, b], 1), [Uncommitted(a)]);
    assert_eq!(check(&history, &[], 0), [Uncommitted(a), Retracted(b)]);
}

#[test]
fn each_input_before_the_position_takes_effect_once_and_no_other_does() {
    let mut history = TransactionHistory::default();
    let [first, second] = [begin(&mut history), begin(&mut history)];
    history.asked_to_commit(0);
    history.asked_to_commit(1);
    assert_eq!(check(&history, &second, 1), []);
    assert_eq!(
        check(&history, &[first, second].concat(), 1),
        [not_once(1, 0, 2)]
    );
    assert_eq!(check(&history, &first, 0), [not_once(0, 0, 1)]);
    assert_eq!(check(&history, &first, 2), [not_once(2, 1, 0)]);
}
