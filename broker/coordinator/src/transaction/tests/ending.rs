//! Joining and ending transactions.

use super::*;

#[test]
fn a_commit_is_answered_at_its_decision_and_marks_every_partition() {
    let (mut fixture, producer) = Fixture::ongoing();
    assert_eq!(fixture.act(end(producer, true)), Ok(at(7, 1)));
    assert_eq!(fixture.state().unwrap(), "PrepareCommit");
    let expected = Decision {
        id: ID.into(),
        producer: at(7, 1),
        commit: true,
        bumps: true,
        coordinator_epoch: 0,
        partitions: partitions(&[0, 1]),
    };
    assert_eq!(fixture.mark(), expected);
    assert_eq!(fixture.state().unwrap(), "CompleteCommit");
}

#[test]
fn a_new_coordinator_gives_a_stored_decision_out_again() {
    let (mut fixture, producer) = Fixture::ongoing();
    fixture.act(end_without_bump(producer, true)).unwrap();
    fixture.fail_over();
    fixture.wait(2 * TIMEOUT_MS as u64);
    let decision = fixture.mark();
    assert_eq!(
        (
            decision.producer,
            decision.commit,
            decision.bumps,
            decision.coordinator_epoch
        ),
        (producer, true, false, 1)
    );
    fixture.fail_over();
    assert_eq!(fixture.decisions, []);
}

#[test]
fn the_next_transaction_waits_for_the_markers_and_shares_their_record() {
    let (mut fixture, producer) = Fixture::ongoing();
    let next = fixture.act(end(producer, true)).unwrap();
    let tokens = [2, 3].map(|index| fixture.send(add(next, &[index])));
    fixture.wait(999);
    assert_eq!(tokens.map(|token| fixture.outcome(token)), [None; 2]);
    let records = fixture.log.len();
    fixture.mark();
    assert_eq!(
        tokens.map(|token| fixture.outcome(token)),
        [Some(Ok(next)); 2]
    );
    assert_eq!(fixture.log.len(), records + 1);
    fixture.act(end(next, false)).unwrap();
    assert_eq!(fixture.mark().partitions, partitions(&[2, 3]));
}

#[test]
fn a_request_stops_waiting_for_markers_after_a_second() {
    let (mut fixture, producer) = Fixture::ongoing();
    fixture.act(end_without_bump(producer, false)).unwrap();
    let token = fixture.send(add(producer, &[2]));
    fixture.wait(1000);
    assert_eq!(
        fixture.outcome(token),
        Some(Err(Code::ConcurrentTransactions))
    );
    fixture.mark();
    assert_eq!(fixture.state().unwrap(), "CompleteAbort");
}

#[test]
fn partitions_that_come_together_share_a_record_and_known_ones_need_none() {
    let (mut fixture, producer) = Fixture::ongoing();
    let records = fixture.log.len();
    for index in [2, 3] {
        fixture.submit(Request::Act(ID.into(), add(producer, &[index])));
    }
    fixture.wait(0);
    assert_eq!(fixture.act(add(producer, &[0, 3])), Ok(producer));
    assert_eq!(
        (fixture.log.len(), fixture.needs_barrier),
        (records + 1, false)
    );
    fixture.refuses(add(producer, &[4]), Code::UnknownTopicOrPartition);
}

#[test]
fn only_a_partition_of_the_open_transaction_is_verified() {
    let (mut fixture, producer) = Fixture::ongoing();
    assert_eq!(fixture.act(verify(producer, 1)), Ok(producer));
    fixture.refuses(verify(producer, 2), Code::TransactionAbortable);
    fixture.refuses(verify(at(7, 1), 1), Code::ProducerFenced);
    fixture.refuses(verify(at(8, 0), 1), Code::InvalidProducerIdMapping);
    fixture.act(end_without_bump(producer, false)).unwrap();
    fixture.refuses(verify(producer, 1), Code::TransactionAbortable);
    fixture.mark();
    fixture.refuses(verify(producer, 1), Code::TransactionAbortable);
}

#[test]
fn a_repeated_end_gets_the_same_answer_and_the_opposite_is_refused() {
    for (commit, bumps) in [(true, true), (true, false), (false, true), (false, false)] {
        let finish = if bumps { end } else { end_without_bump };
        let (mut fixture, producer) = Fixture::ongoing();
        let next = fixture.act(finish(producer, commit));
        assert_eq!(next, Ok(at(7, bumps.into())));
        let steps: [fn(&mut Fixture); 4] = [
            |_| (),
            Fixture::fail_over,
            |fixture| drop(fixture.mark()),
            Fixture::fail_over,
        ];
        for step in steps {
            step(&mut fixture);
            let records = fixture.log.len();
            assert_eq!(fixture.act(finish(producer, commit)), next);
            assert_eq!((fixture.log.len(), fixture.needs_barrier), (records, true));
            fixture.refuses(finish(producer, !commit), Code::InvalidTxnState);
        }
    }
}

#[test]
fn a_late_request_of_the_last_transaction_cannot_touch_the_next() {
    let (mut fixture, producer) = Fixture::ongoing();
    let next = fixture.act(end(producer, true)).unwrap();
    fixture.mark();
    fixture.refuses(add(producer, &[2]), Code::ProducerFenced);
    fixture.act(add(next, &[0])).unwrap();
    fixture.refuses(end(producer, true), Code::ProducerFenced);
    fixture.refuses(end(producer, false), Code::ProducerFenced);
    fixture.refuses(init(Some(producer)), Code::ProducerFenced);
}

#[test]
fn with_nothing_begun_only_an_abort_that_bumps_is_taken() {
    let mut fixture = Fixture::new(&[]);
    fixture.refuses(end(at(7, 0), false), Code::InvalidProducerIdMapping);
    let producer = fixture.act(init(None)).unwrap();
    fixture.refuses(end(producer, true), Code::InvalidTxnState);
    fixture.refuses(end_without_bump(producer, false), Code::InvalidTxnState);
    assert_eq!(fixture.act(end(producer, false)), Ok(at(7, 1)));
    assert_eq!(
        (fixture.state().unwrap().as_str(), fixture.decisions.len()),
        ("CompleteAbort", 0)
    );
    fixture.refuses(add(producer, &[0]), Code::ProducerFenced);
}

#[test]
fn a_transaction_times_out_from_its_start_whoever_coordinates_it() {
    for moves in [false, true] {
        let (mut fixture, producer) = Fixture::ongoing();
        fixture.wait(30_000);
        fixture.act(add(producer, &[2])).unwrap();
        if moves {
            fixture.fail_over();
        }
        fixture.wait(29_999);
        assert_eq!(fixture.decisions, []);
        fixture.wait(1);
        let decision = fixture.mark();
        assert_eq!((decision.producer, decision.commit), (at(7, 1), false));
        fixture.refuses(end(producer, true), Code::InvalidTxnState);
        fixture.refuses(end_without_bump(producer, true), Code::ProducerFenced);
        // Nobody has taken its place, so it may go on.
        assert_eq!(fixture.act(end(producer, false)), Ok(at(7, 1)));
        assert_eq!(fixture.act(init(Some(producer))), Ok(at(7, 1)));
    }
}
