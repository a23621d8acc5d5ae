//! Byte rates. The quotas are so low that a throttled client would wait for days.

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{AlterClientQuotasRequest, DescribeClientQuotasRequest};

use super::*;
use crate::batch::Batch;
use crate::driver::{FETCH, PRODUCE, code};

const DAY_MS: i32 = 86_400_000;

fn set(
    admin: &mut Driver,
    (kind, name): (&str, Option<&str>),
    key: &str,
    rate: Option<f64>,
) -> i16 {
    let entity = EntityData::default()
        .with_entity_type(text(kind))
        .with_entity_name(name.map(text));
    let change = OpData::default()
        .with_key(text(key))
        .with_value(rate.unwrap_or(0.0));
    let entry = EntryData::default()
        .with_entity(vec![entity])
        .with_ops(vec![change.with_remove(rate.is_none())]);
    admin
        .call(
            1,
            &AlterClientQuotasRequest::default().with_entries(vec![entry]),
        )
        .entries[0]
        .error_code
}

#[test]
fn a_producer_over_its_quota_waits_on_every_connection_while_others_go_on() {
    let broker = Broker::start(&SASL);
    let (mut root, mut ann) = (driver(&broker, "root"), driver(&broker, "ann"));
    let (topic, quota) = (root.create(1, &[]), ("user", Some("ann")));
    assert_eq!(set(&mut root, quota, "producer_byte_rate", Some(1.0)), 0);
    let produce = topic.produce(&[(0, Batch::sized(100_000).encode())]);
    assert!(ann.call(PRODUCE, &produce).throttle_time_ms > DAY_MS);

    let held = [ann, driver(&broker, "ann")].map(|mut it| (it.client.send(PRODUCE, &produce), it));
    for offset in 1..20 {
        let response = root.call(PRODUCE, &produce);
        let stored_at = response.responses[0].partition_responses[0].base_offset;
        assert_eq!((response.throttle_time_ms, stored_at), (0, offset));
    }
    assert_eq!(set(&mut root, quota, "producer_byte_rate", None), 0);
    for (pending, mut ann) in held {
        assert_eq!(
            ann.client
                .receive(pending.unwrap())
                .unwrap()
                .throttle_time_ms,
            0
        );
    }
    assert_eq!(root.watermarks(&topic, 0), (0, 22));
}

#[test]
fn a_default_quota_is_each_users_own_and_does_not_hold_up_a_stop() {
    let mut broker = Broker::start(&SASL);
    let mut root = driver(&broker, "root");
    let topic = root.create(1, &[]);
    root.produce(&topic, 0, &Batch::sized(100_000)).unwrap();
    assert_eq!(
        set(&mut root, ("user", None), "consumer_byte_rate", Some(1.0)),
        0
    );
    let _held = ["ann", "root"].map(|user| {
        let mut driver = driver(&broker, user);
        let owed_ms = driver.call(FETCH, &topic.fetch(&[(0, 0)])).throttle_time_ms;
        assert!((DAY_MS..2 * DAY_MS).contains(&owed_ms), "{owed_ms}");
        driver
    });
    broker.terminate();
}

#[test]
fn only_what_can_be_enforced_is_stored_and_listed() {
    let mut driver = Driver::start();
    let client = ("client-id", Some("c"));
    for (entity, key, rate) in [
        (client, "request_percentage", 5.0),
        (client, "producer_byte_rate", 0.0),
        (client, "producer_byte_rate", 1.5),
        (client, "producer_byte_rate", f64::NAN),
        (("ip", None), "connection_creation_rate", 5.0),
    ] {
        assert_eq!(
            set(&mut driver, entity, key, Some(rate)),
            code::INVALID_REQUEST
        );
    }
    assert_eq!(set(&mut driver, client, "consumer_byte_rate", Some(7.0)), 0);
    assert_eq!(
        set(
            &mut driver,
            ("client-id", None),
            "consumer_byte_rate",
            Some(8.0)
        ),
        0
    );
    for (kind, how, name, rates) in [
        ("client-id", 0, Some("c"), &[7.0][..]),
        ("client-id", 1, None, &[8.0]),
        ("client-id", 2, None, &[8.0, 7.0]),
        ("user", 2, None, &[]),
    ] {
        let asked = ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(how);
        let request = DescribeClientQuotasRequest::default()
            .with_components(vec![asked.with_match(name.map(text))]);
        let entries = driver.call(1, &request).entries.unwrap();
        assert!(
            entries
                .iter()
                .flat_map(|it| &it.values)
                .map(|it| &it.value)
                .eq(rates)
        );
    }
}
