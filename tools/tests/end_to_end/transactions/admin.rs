//! The requests with which an operator lists, describes and aborts transactions.

use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::describe_producers_response::PartitionResponse;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{
    DeleteTopicsRequest, DescribeProducersRequest, ListTransactionsRequest, ProducerId, TopicName,
    WriteTxnMarkersRequest,
};

use super::code::*;
use super::fixture::{Fixture, NOTHING, for_each_version};
use super::producer::{Producer, settle};
use crate::batch::now_ms;
use crate::driver::{FOR_EVER_MS, text};

fn producers(fixture: &mut Fixture, partition: i32) -> PartitionResponse {
    let topic = TopicRequest::default()
        .with_name(fixture.topic.name.clone())
        .with_partition_indexes(vec![partition]);
    let request = DescribeProducersRequest::default().with_topics(vec![topic]);
    fixture.driver.call(0, &request).topics[0]
        .partitions
        .remove(0)
}

/// The id, epoch, last sequence and transaction's start of each producer in partition 0.
fn states(fixture: &mut Fixture) -> Vec<(i64, i16, i32, i64)> {
    let known = producers(fixture, 0).active_producers.into_iter();
    Vec::from_iter(known.map(|it| {
        let (id, epoch) = (it.producer_id.0, it.producer_epoch as i16);
        (id, epoch, it.last_sequence, it.current_txn_start_offset)
    }))
}

fn write_marker(fixture: &mut Fixture, producer: &Producer, commit: bool) -> i16 {
    let topic = WritableTxnMarkerTopic::default()
        .with_name(fixture.topic.name.clone())
        .with_partition_indexes(vec![0]);
    let marker = WritableTxnMarker::default()
        .with_producer_id(ProducerId(producer.id))
        .with_producer_epoch(producer.epoch)
        .with_transaction_result(commit)
        .with_topics(vec![topic]);
    let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
    fixture.driver.call(1, &request).markers[0].topics[0].partitions[0].error_code
}

#[test]
fn a_transaction_is_described_by_its_coordinator_and_its_partitions() {
    for_each_version(|fixture| {
        let (mut producer, began_ms) = (fixture.producer(), now_ms());
        fixture.write_plain(0, "plain");
        for partition in [0, 0, 1] {
            producer.write(partition, "value");
        }
        let mut open = fixture.describe(&producer);
        assert_eq!(open.transaction_state, *"Ongoing");
        assert_eq!(open.transaction_timeout_ms, FOR_EVER_MS);
        assert_eq!((open.producer_id.0, open.producer_epoch), (producer.id, 0));
        // The broker's clock may be rounded the other way.
        assert!((began_ms - 1000..now_ms() + 1000).contains(&open.transaction_start_time_ms));
        assert_eq!(open.topics[0].topic, fixture.topic.name);
        open.topics[0].partitions.sort_unstable();
        assert_eq!(open.topics[0].partitions, [0, 1]);
        assert_eq!(states(fixture), [(producer.id, 0, 1, 1)]);

        fixture.end(&mut producer, true);
        assert_eq!(fixture.describe(&producer).topics, []);
        let (epoch, sequence) = fixture.version.either((0, 1), (1, -1));
        assert_eq!(states(fixture), [(producer.id, epoch, sequence, -1)]);
        assert_eq!(producers(fixture, 9).error_code, UNKNOWN_TOPIC_OR_PARTITION);
    });
}

#[test]
fn a_listing_shows_the_ids_that_match_every_filter() {
    let fixture = Fixture::new();
    let mut all = [(); 3].map(|()| fixture.producer());
    all[1].write(0, "open");
    all[2].write(0, "committed");
    fixture.end(&mut all[2], true);
    let list = |request: ListTransactionsRequest| {
        let answer = settle(&fixture.driver.address, (2, &request), |it| it.error_code);
        assert_eq!(answer.error_code, 0);
        let state_of = |producer: &Producer| {
            let mut listed = answer.transaction_states.iter();
            let found = listed.find(|it| it.transactional_id == producer.name)?;
            assert_eq!(found.producer_id.0, producer.id);
            Some(found.transaction_state.to_string())
        };
        Vec::from_iter(all.iter().filter_map(state_of))
    };
    let any = ListTransactionsRequest::default;
    let open = || any().with_state_filters(vec![text("Ongoing")]);
    let first = || vec![ProducerId(all[0].id)];
    assert_eq!(list(any()), ["Empty", "Ongoing", "CompleteCommit"]);
    assert_eq!(list(open()), ["Ongoing"]);
    assert_eq!(list(any().with_producer_id_filters(first())), ["Empty"]);
    assert_eq!(list(open().with_producer_id_filters(first())), NOTHING);
    assert_eq!(list(open().with_duration_filter(3_600_000)), NOTHING);
    let pattern = Some(text(&format!(".*{}", &all[2].name[12..])));
    let named = any().with_transactional_id_pattern(pattern);
    assert_eq!(list(named), ["CompleteCommit"]);

    let unknown = any().with_state_filters(vec![text("Lost")]);
    let answer = settle(&fixture.driver.address, (2, &unknown), |it| it.error_code);
    assert_eq!(answer.unknown_state_filters, [text("Lost")]);
    assert_eq!(answer.transaction_states, []);
}

#[test]
fn an_operator_can_abort_a_transaction_but_not_commit_it() {
    Fixture::on_penstock(&[]).for_each_version(|fixture| {
        let former = fixture.producer();
        let mut producer = former.successor();
        producer.write(0, "hung");
        fixture.write_plain(0, "plain");

        assert_eq!(write_marker(fixture, &producer, true), INVALID_REQUEST);
        assert_eq!(
            write_marker(fixture, &former, false),
            INVALID_PRODUCER_EPOCH
        );
        assert_eq!(fixture.visible(0), NOTHING);

        assert_eq!(write_marker(fixture, &producer, false), 0);
        assert_eq!(fixture.log(0), ["hung", "plain", "ABORT"]);
        assert_eq!(fixture.visible(0), ["plain"]);
    });
}

#[test]
fn the_topic_of_transactions_cannot_be_deleted() {
    let mut fixture = Fixture::on_penstock(&[]);
    let mut producer = fixture.producer();
    producer.write(0, "open");
    let names = vec![TopicName(text("__transaction_state"))];
    let request = DeleteTopicsRequest::default().with_topic_names(names);
    let answer = fixture.driver.call(5, &request.with_timeout_ms(60_000));
    assert_eq!(answer.responses[0].error_code, INVALID_REQUEST);
    fixture.end(&mut producer, true);
    assert_eq!(fixture.visible(0), ["open"]);
}
