//! Taking, keeping, listing and losing transactional ids.

use kafka_protocol::messages::{ListTransactionsRequest, ProducerId};

use super::*;

#[test]
fn a_new_producer_aborts_what_is_open_and_fences_the_old_one_for_good() {
    let (mut fixture, old) = Fixture::ongoing();
    let token = fixture.send(init(None));
    assert_eq!(fixture.outcome(token), None);
    let is_fenced = |fixture: &mut Fixture| {
        for action in [
            add(old, &[2]),
            end(old, true),
            end(old, false),
            init(Some(old)),
        ] {
            fixture.refuses(action, Code::ProducerFenced);
        }
    };
    is_fenced(&mut fixture);
    let decision = fixture.mark();
    assert_eq!((decision.producer, decision.commit), (at(7, 1), false));
    assert_eq!(fixture.outcome(token), Some(Ok(at(7, 2))));
    is_fenced(&mut fixture);
}

#[test]
fn a_producer_that_bumps_its_own_epoch_can_repeat_that_after_a_failover() {
    let (mut fixture, producer) = Fixture::ongoing();
    let token = fixture.send(init(Some(producer)));
    fixture.mark();
    assert_eq!(fixture.outcome(token), Some(Ok(at(7, 1))));
    assert_eq!(fixture.act(init(Some(at(7, 1)))), Ok(at(7, 2)));
    fixture.fail_over();
    assert_eq!(fixture.act(init(Some(at(7, 1)))), Ok(at(7, 2)));
    fixture.refuses(init(Some(producer)), Code::ProducerFenced);
    fixture.refuses(init(Some(at(9, 2))), Code::ProducerFenced);
}

/// Producer 3 at its last epoch.
fn nearly_spent() -> (Fixture, Producer) {
    let mut fixture = Fixture::new(&[]);
    let producer = at(3, LAST_EPOCH);
    let entry = Entry::new(producer, TIMEOUT_MS, UNIX_MS);
    fixture.log.push(record::encode(ID, Some(&entry)));
    fixture.fail_over();
    (fixture, producer)
}

#[test]
fn a_producer_whose_epochs_are_spent_gets_a_new_id() {
    let (mut fixture, producer) = nearly_spent();
    assert_eq!(fixture.act(init(Some(producer))), Ok(at(7, 0)));
    assert_eq!(fixture.act(init(Some(producer))), Ok(at(7, 0)));

    let (mut fixture, producer) = nearly_spent();
    fixture.act(add(producer, &[0])).unwrap();
    let token = fixture.send(end(producer, true));
    assert_eq!(fixture.mark().producer, at(3, i16::MAX));
    assert_eq!(fixture.outcome(token), Some(Ok(at(8, 0))));
    fixture.fail_over();
    assert_eq!(fixture.act(end(producer, true)), Ok(at(8, 0)));
    assert_eq!(fixture.act(add(at(8, 0), &[0])), Ok(at(8, 0)));

    let (mut fixture, producer) = nearly_spent();
    fixture.act(add(producer, &[0])).unwrap();
    fixture.wait(TIMEOUT_MS as u64);
    assert_eq!(fixture.mark().producer, at(3, i16::MAX));
    fixture.refuses(add(at(3, i16::MAX), &[0]), Code::ProducerFenced);
    assert_eq!(fixture.act(init(None)), Ok(at(7, 0)));
}

#[test]
fn an_idle_id_expires_but_not_one_in_a_transaction() {
    let mut fixture = Fixture::new(&["transactional.id.expiration.ms=5000"]);
    let producer = fixture.act(init(None)).unwrap();
    fixture.wait(4999);
    fixture.act(add(producer, &[0])).unwrap();
    fixture.wait(10_000);
    let next = fixture.act(end(producer, true)).unwrap();
    fixture.wait(10_000);
    fixture.mark();
    fixture.wait(2000);
    fixture.fail_over();
    fixture.wait(2999);
    assert!(fixture.state().is_some());
    fixture.wait(1);
    assert_eq!(
        (fixture.state(), fixture.coordinator.deadline()),
        (None, None)
    );
    fixture.refuses(add(next, &[0]), Code::InvalidProducerIdMapping);
}

#[test]
fn bad_timeouts_bad_ids_and_too_many_ids_are_refused() {
    let mut fixture = Fixture::new(&["transaction.coordinator.max.ids=1"]);
    for timeout_ms in [-1, 0, 900_001] {
        let resuming = None;
        let spare_id = 7;
        let action = Action::Init {
            timeout_ms,
            resuming,
            spare_id,
        };
        fixture.refuses(action, Code::InvalidTransactionTimeout);
    }
    fixture.act(init(None)).unwrap();
    for (id, code) in [
        (String::new(), Code::InvalidRequest),
        ("x".repeat(MAX_ID_BYTES + 1), Code::InvalidRequest),
        ("other".into(), Code::PolicyViolation),
    ] {
        let response = fixture.ask(Request::Act(id.into(), init(None)));
        assert_eq!(response, Response::Failed(code.code()));
    }
    assert_eq!(fixture.log.len(), 1);
}

#[test]
fn a_listing_applies_every_filter() {
    let (mut fixture, _) = Fixture::ongoing();
    fixture.wait(100);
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
        let response = fixture.ask(Request::List(Filter::new(&request).unwrap()));
        assert!(
            matches!(response, Response::Listed(ids) if ids.len() == count),
            "{request:?}"
        );
    }
    assert!(Filter::new(&pattern("a)(b")).is_none());
}
