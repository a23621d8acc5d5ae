//! Joining and ending transactions.

use super::*;

#[test]
fn a_commit_is_answered_at_its_decision_and_marks_every_partition() {
    let (mut rig, producer) = Rig::ongoing();
    assert_eq!(rig.act(end(producer, true)), Ok(at(7, 1)));
    assert_eq!(rig.state().unwrap(), "PrepareCommit");
    let expected = Decision {
        id: ID.into(),
        producer: at(7, 1),
        commit: true,
        bumps: true,
        coordinator_epoch: 0,
        partitions: partitions(&[0, 1]),
    };
    assert_eq!(rig.mark(), expected);
    assert_eq!(rig.state().unwrap(), "CompleteCommit");
}

#[test]
fn a_new_coordinator_gives_a_stored_decision_out_again() {
    let (mut rig, producer) = Rig::ongoing();
    rig.act(end_as_of_old(producer, true)).unwrap();
    rig.fail_over();
    rig.wait(2 * TIMEOUT_MS as u64);
    let decision = rig.mark();
    assert_eq!(
        (
            decision.producer,
            decision.commit,
            decision.bumps,
            decision.coordinator_epoch
        ),
        (producer, true, false, 1)
    );
    rig.fail_over();
    assert_eq!(rig.decisions, []);
}

#[test]
fn the_next_transaction_waits_for_the_markers_and_shares_their_record() {
    let (mut rig, producer) = Rig::ongoing();
    let next = rig.act(end(producer, true)).unwrap();
    let tokens = [2, 3].map(|index| rig.send(add(next, &[index])));
    rig.wait(999);
    assert_eq!(tokens.map(|token| rig.outcome(token)), [None; 2]);
    let records = rig.log.len();
    rig.mark();
    assert_eq!(tokens.map(|token| rig.outcome(token)), [Some(Ok(next)); 2]);
    assert_eq!(rig.log.len(), records + 1);
    rig.act(end(next, false)).unwrap();
    assert_eq!(rig.mark().partitions, partitions(&[2, 3]));
}

#[test]
fn a_request_stops_waiting_for_markers_after_a_second() {
    let (mut rig, producer) = Rig::ongoing();
    rig.act(end_as_of_old(producer, false)).unwrap();
    let token = rig.send(add(producer, &[2]));
    rig.wait(1000);
    assert_eq!(rig.outcome(token), Some(Err(Code::ConcurrentTransactions)));
    rig.mark();
    assert_eq!(rig.state().unwrap(), "CompleteAbort");
}

#[test]
fn partitions_that_come_together_share_a_record_and_known_ones_need_none() {
    let (mut rig, producer) = Rig::ongoing();
    let records = rig.log.len();
    for index in [2, 3] {
        rig.submit(Request::Act(ID.into(), add(producer, &[index])));
    }
    rig.wait(0);
    assert_eq!(rig.act(add(producer, &[0, 3])), Ok(producer));
    assert_eq!((rig.log.len(), rig.needs_proof), (records + 1, false));
    rig.refuses(add(producer, &[4]), Code::UnknownTopicOrPartition);
}

#[test]
fn only_a_partition_of_the_open_transaction_is_verified() {
    let (mut rig, producer) = Rig::ongoing();
    assert_eq!(rig.act(verify(producer, 1)), Ok(producer));
    rig.refuses(verify(producer, 2), Code::TransactionAbortable);
    rig.refuses(verify(at(7, 1), 1), Code::ProducerFenced);
    rig.refuses(verify(at(8, 0), 1), Code::InvalidProducerIdMapping);
    rig.act(end_as_of_old(producer, false)).unwrap();
    rig.refuses(verify(producer, 1), Code::TransactionAbortable);
    rig.mark();
    rig.refuses(verify(producer, 1), Code::TransactionAbortable);
}

#[test]
fn a_repeated_end_gets_the_same_answer_and_the_opposite_is_refused() {
    for (commit, bumps) in [(true, true), (true, false), (false, true), (false, false)] {
        let finish = if bumps { end } else { end_as_of_old };
        let (mut rig, producer) = Rig::ongoing();
        let next = rig.act(finish(producer, commit));
        assert_eq!(next, Ok(at(7, bumps.into())));
        let steps: [fn(&mut Rig); 4] = [
            |_| (),
            Rig::fail_over,
            |rig| drop(rig.mark()),
            Rig::fail_over,
        ];
        for step in steps {
            step(&mut rig);
            let records = rig.log.len();
            assert_eq!(rig.act(finish(producer, commit)), next);
            assert_eq!((rig.log.len(), rig.needs_proof), (records, true));
            rig.refuses(finish(producer, !commit), Code::InvalidTxnState);
        }
    }
}

#[test]
fn a_late_request_of_the_last_transaction_cannot_touch_the_next() {
    let (mut rig, producer) = Rig::ongoing();
    let next = rig.act(end(producer, true)).unwrap();
    rig.mark();
    rig.refuses(add(producer, &[2]), Code::ProducerFenced);
    rig.act(add(next, &[0])).unwrap();
    rig.refuses(end(producer, true), Code::ProducerFenced);
    rig.refuses(end(producer, false), Code::ProducerFenced);
    rig.refuses(init(Some(producer)), Code::ProducerFenced);
}

#[test]
fn with_nothing_begun_only_an_abort_that_bumps_is_taken() {
    let mut rig = Rig::new(&[]);
    rig.refuses(end(at(7, 0), false), Code::InvalidProducerIdMapping);
    let producer = rig.act(init(None)).unwrap();
    rig.refuses(end(producer, true), Code::InvalidTxnState);
    rig.refuses(end_as_of_old(producer, false), Code::InvalidTxnState);
    assert_eq!(rig.act(end(producer, false)), Ok(at(7, 1)));
    assert_eq!(
        (rig.state().unwrap().as_str(), rig.decisions.len()),
        ("CompleteAbort", 0)
    );
    rig.refuses(add(producer, &[0]), Code::ProducerFenced);
}

#[test]
fn a_transaction_times_out_from_its_start_whoever_coordinates_it() {
    for moves in [false, true] {
        let (mut rig, producer) = Rig::ongoing();
        rig.wait(30_000);
        rig.act(add(producer, &[2])).unwrap();
        if moves {
            rig.fail_over();
        }
        rig.wait(29_999);
        assert_eq!(rig.decisions, []);
        rig.wait(1);
        let decision = rig.mark();
        assert_eq!((decision.producer, decision.commit), (at(7, 1), false));
        rig.refuses(end(producer, true), Code::InvalidTxnState);
        rig.refuses(end_as_of_old(producer, true), Code::ProducerFenced);
        // Nobody has taken its place, so it may go on.
        assert_eq!(rig.act(end(producer, false)), Ok(at(7, 1)));
        assert_eq!(rig.act(init(Some(producer))), Ok(at(7, 1)));
    }
}
