//! Taking, keeping, listing and losing transactional ids.

use kafka_protocol::messages::{ListTransactionsRequest, ProducerId};

use super::*;

#[test]
fn a_new_producer_aborts_what_is_open_and_fences_the_old_one_for_good() {
    let (mut rig, old) = Rig::ongoing();
    let token = rig.send(init(None));
    assert_eq!(rig.outcome(token), None);
    let is_fenced = |rig: &mut Rig| {
        for action in [
            add(old, &[2]),
            end(old, true),
            end(old, false),
            init(Some(old)),
        ] {
            rig.refuses(action, Code::ProducerFenced);
        }
    };
    is_fenced(&mut rig);
    let decision = rig.mark();
    assert_eq!((decision.producer, decision.commit), (at(7, 1), false));
    assert_eq!(rig.outcome(token), Some(Ok(at(7, 2))));
    is_fenced(&mut rig);
}

#[test]
fn a_producer_that_bumps_its_own_epoch_can_repeat_that_after_a_failover() {
    let (mut rig, producer) = Rig::ongoing();
    let token = rig.send(init(Some(producer)));
    rig.mark();
    assert_eq!(rig.outcome(token), Some(Ok(at(7, 1))));
    assert_eq!(rig.act(init(Some(at(7, 1)))), Ok(at(7, 2)));
    rig.fail_over();
    assert_eq!(rig.act(init(Some(at(7, 1)))), Ok(at(7, 2)));
    rig.refuses(init(Some(producer)), Code::ProducerFenced);
    rig.refuses(init(Some(at(9, 2))), Code::ProducerFenced);
}

/// Producer 3 at its last epoch.
fn nearly_spent() -> (Rig, Producer) {
    let (mut rig, producer) = (Rig::new(&[]), at(3, LAST_EPOCH));
    let entry = Entry::new(producer, TIMEOUT_MS, UNIX_MS);
    rig.log.push(record::encode(ID, Some(&entry)));
    rig.fail_over();
    (rig, producer)
}

#[test]
fn a_producer_whose_epochs_are_spent_gets_a_new_id() {
    let (mut rig, producer) = nearly_spent();
    assert_eq!(rig.act(init(Some(producer))), Ok(at(7, 0)));
    assert_eq!(rig.act(init(Some(producer))), Ok(at(7, 0)));

    let (mut rig, producer) = nearly_spent();
    rig.act(add(producer, &[0])).unwrap();
    let token = rig.send(end(producer, true));
    assert_eq!(rig.mark().producer, at(3, i16::MAX));
    assert_eq!(rig.outcome(token), Some(Ok(at(8, 0))));
    rig.fail_over();
    assert_eq!(rig.act(end(producer, true)), Ok(at(8, 0)));
    assert_eq!(rig.act(add(at(8, 0), &[0])), Ok(at(8, 0)));

    let (mut rig, producer) = nearly_spent();
    rig.act(add(producer, &[0])).unwrap();
    rig.wait(TIMEOUT_MS as u64);
    assert_eq!(rig.mark().producer, at(3, i16::MAX));
    rig.refuses(add(at(3, i16::MAX), &[0]), Code::ProducerFenced);
    assert_eq!(rig.act(init(None)), Ok(at(7, 0)));
}

#[test]
fn an_idle_id_expires_but_not_one_in_a_transaction() {
    let mut rig = Rig::new(&["transactional.id.expiration.ms=5000"]);
    let producer = rig.act(init(None)).unwrap();
    rig.wait(4999);
    rig.act(add(producer, &[0])).unwrap();
    rig.wait(10_000);
    let next = rig.act(end(producer, true)).unwrap();
    rig.wait(10_000);
    rig.mark();
    rig.wait(2000);
    rig.fail_over();
    rig.wait(2999);
    assert!(rig.state().is_some());
    rig.wait(1);
    assert_eq!((rig.state(), rig.coordinator.deadline()), (None, None));
    rig.refuses(add(next, &[0]), Code::InvalidProducerIdMapping);
}

#[test]
fn bad_timeouts_bad_ids_and_too_many_ids_are_refused() {
    let mut rig = Rig::new(&["transaction.coordinator.max.ids=1"]);
    for timeout_ms in [-1, 0, 900_001] {
        let (resuming, spare_id) = (None, 7);
        let action = Action::Init {
            timeout_ms,
            resuming,
            spare_id,
        };
        rig.refuses(action, Code::InvalidTransactionTimeout);
    }
    rig.act(init(None)).unwrap();
    for (id, code) in [
        (String::new(), Code::InvalidRequest),
        ("x".repeat(MAX_ID_BYTES + 1), Code::InvalidRequest),
        ("other".into(), Code::PolicyViolation),
    ] {
        let response = rig.ask(Request::Act(id.into(), init(None)));
        assert_eq!(response, Response::Failed(code.code()));
    }
    assert_eq!(rig.log.len(), 1);
}

#[test]
fn a_listing_applies_every_filter() {
    let (mut rig, _) = Rig::ongoing();
    rig.wait(100);
    let all = ListTransactionsRequest::default;
    let pattern = |text: &'static str| all().with_transactional_id_pattern(Some(text.into()));
    for (request, count) in [
        (all(), 1),
        (all().with_state_filters(vec!["Ongoing".into()]), 1),
        (all().with_state_filters(vec!["Empty".into()]), 0),
        (all().with_state_filters(vec!["Unheard".into()]), 0),
        (all().with_producer_id_filters(vec![ProducerId(7)]), 1),
        (all().with_producer_id_filters(vec![ProducerId(8)]), 0),
        (all().with_duration_filter(99), 1),
        (all().with_duration_filter(100), 0),
        (pattern("p.*"), 1),
        (pattern("pa"), 0),
    ] {
        let response = rig.ask(Request::List(Filter::new(&request).unwrap()));
        assert!(
            matches!(response, Response::Listed(ids) if ids.len() == count),
            "{request:?}"
        );
    }
    assert!(Filter::new(&pattern("a)(b")).is_none());
}
