//! One transactional producer, which mixes the versions of both transaction protocols.

use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::txn_offset_commit_request::*;
use kafka_protocol::messages::write_txn_markers_request::*;
use kafka_protocol::messages::*;
use uuid::Uuid;

use crate::batch::{Batch, TRANSACTIONAL, now_ms};
use crate::draw::Draw;
use crate::driver::text;
use crate::offsets::{self, Member};
use crate::pair::Pair;
use crate::records;

/// No broker gives out this id.
const STRANGER: i64 = 1 << 50;
/// The error, in older and in newer versions.
const FENCED: [i16; 2] = [47, 90];

struct Producer {
    topics: [Uuid; 2],
    began_ms: i64,
    id: i64,
    epoch: i16,
    /// The next, for each partition of topic `a`.
    sequences: [i32; 2],
}

impl Producer {
    /// Its id and epoch, or a pair that is wrong in one way.
    fn or_other(&self, d: &Draw<'_>) -> (ProducerId, i16) {
        let (id, epoch) = (d.producer(self.id), self.epoch);
        let (id, given) = d.mostly(
            (id, epoch),
            &[
                (id, (epoch - 1).max(0)),
                (id, epoch + 1),
                (STRANGER.into(), epoch),
            ],
        );
        if given != epoch {
            d.note("wrong epoch");
        }
        (id, given)
    }

    fn go_on_as(&mut self, id: ProducerId, epoch: i16) {
        if (id.0, epoch) != (self.id, self.epoch) {
            (self.id, self.epoch, self.sequences) = (id.0, epoch, [0; 2]);
        }
    }
}

pub fn run(pair: &mut Pair<'_>) {
    pair.steps(120, begin, step);
}

fn begin(pair: &mut Pair<'_>) -> Producer {
    let topics = pair.create_topics(&[]);
    let reply = pair
        .ask(|d| init(d.name("transactor").into()))
        .unwrap_or_default();
    Producer {
        topics,
        began_ms: now_ms(),
        id: reply.producer_id.0,
        epoch: reply.producer_epoch,
        sequences: [0; 2],
    }
}

fn step(pair: &mut Pair<'_>, producer: &mut Producer) {
    match pair.below(28) {
        0..2 => {
            let reply = pair.ask(|d| init_again(d, producer));
            match reply {
                Some(it) if it.error_code == 0 && it.producer_id == producer.id => {
                    producer.go_on_as(it.producer_id, it.producer_epoch);
                }
                // Kafka has aborted any open transaction.
                Some(it) if FENCED.contains(&it.error_code) => pair.diverge(),
                _ => {}
            }
        }
        2..6 => _ = pair.ask(|d| add_partitions(d, producer)),
        6..8 => _ = pair.ask(|d| add_offsets(d, producer)),
        8..11 => _ = pair.ask(|d| commit_offsets(d, producer)),
        11..16 => produce(pair, producer),
        16..19 => {
            let reply = pair.ask(|d| end(d, producer));
            if let Some(reply) = reply.filter(|it| it.error_code == 0 && it.producer_epoch >= 0) {
                producer.go_on_as(reply.producer_id, reply.producer_epoch);
            }
            let id = pair.name("transactor");
            pair.sites
                .iter_mut()
                .for_each(|site| site.settle_transaction(&id));
        }
        19..21 => _ = pair.ask(|d| records::fetch(d, producer.topics)),
        21 => _ = pair.ask(|d| offsets::fetch(d, Member::nobody())),
        22 => _ = pair.ask(describe_producers),
        23..25 => _ = pair.ask(describe),
        25..27 => _ = pair.ask(|d| list(d, producer)),
        _ if pair.below(2) == 0 => {
            pair.ask(|d| write_markers(d, producer));
            // Kafka writes a marker even where the producer has never written.
            pair.diverge();
        }
        _ => _ = pair.ask(|d| records::list_offsets(d, d.pick(&[-1, -2]))),
    }
}

fn init(id: TransactionalId) -> InitProducerIdRequest {
    let request = InitProducerIdRequest::default().with_transactional_id(Some(id));
    request.with_transaction_timeout_ms(600_000)
}

fn init_again(d: &Draw<'_>, producer: &Producer) -> InitProducerIdRequest {
    let (id, epoch) = producer.or_other(d);
    let none = (ProducerId(-1), -1);
    let (id, epoch) = d.mostly(d.pick(&[(id, epoch), none]), &[(id, -1), (none.0, epoch)]);
    (init(d.transactional_id()))
        .with_transaction_timeout_ms(d.mostly(600_000, &[0, -1, 900_000, 900_001]))
        .with_producer_id(d.since_or(3, id, none.0))
        .with_producer_epoch(d.since_or(3, epoch, -1))
}

fn add_partitions(d: &Draw<'_>, producer: &Producer) -> AddPartitionsToTxnRequest {
    let (id, epoch) = producer.or_other(d);
    new!(AddPartitionsToTxnRequest {
        v3_and_below_transactional_id: d.transactional_id(),
        v3_and_below_producer_id: id,
        v3_and_below_producer_epoch: epoch,
        v3_and_below_topics: d.topics(|name| new!(AddPartitionsToTxnTopic {
            name: name,
            partitions: d.indexes(),
        })),
    })
}

fn add_offsets(d: &Draw<'_>, producer: &Producer) -> AddOffsetsToTxnRequest {
    let (id, epoch) = producer.or_other(d);
    new!(AddOffsetsToTxnRequest {
        transactional_id: d.transactional_id(),
        producer_id: id,
        producer_epoch: epoch,
        group_id: d.group(),
    })
}

fn commit_offsets(d: &Draw<'_>, producer: &Producer) -> TxnOffsetCommitRequest {
    let ((id, epoch), member) = (producer.or_other(d), Member::nobody().or_other(d));
    new!(TxnOffsetCommitRequest {
        transactional_id: d.transactional_id(),
        group_id: d.group(),
        producer_id: id,
        producer_epoch: epoch,
        generation_id: d.since_or(3, member.epoch, -1),
        member_id: d.since(3, member.id),
        group_instance_id: d.since(3, member.instance),
        topics: d.topics(|name| new!(TxnOffsetCommitRequestTopic {
            name: name,
            partitions: d.partitions(|index| new!(TxnOffsetCommitRequestPartition {
                partition_index: index,
                committed_offset: d.below(100) as i64,
                committed_leader_epoch: d.since_or(2, d.pick(&[-1, 0]), -1),
                committed_metadata: offsets::metadata(d),
            })),
        })),
    })
}

fn produce(pair: &mut Pair<'_>, producer: &mut Producer) {
    let (index, version) = (pair.below(2), [3, 9, 10, 11, 12, 12][pair.below(6)]);
    let (sequence, is_transactional) = (producer.sequences[index], pair.below(30) > 0);
    let reply = pair.ask_at(version, |d| {
        let (id, epoch) = producer.or_other(d);
        let mut batch = Batch::stamped(&[producer.began_ms]).sequenced(id.0, epoch, sequence);
        batch.flags = if is_transactional { TRANSACTIONAL } else { 0 };
        d.note(&format!(
            "epoch {epoch}, sequence {sequence}, flags {}",
            batch.flags
        ));
        let request = records::produce_one(d.name("a").into(), index as i32, batch.encode());
        request.with_transactional_id(Some(d.transactional_id()).filter(|_| !d.one_in(20)))
    });
    if reply.is_some_and(|it| it.responses[0].partition_responses[0].error_code == 0) {
        producer.sequences[index] += 1;
        // Kafka may go on expecting this sequence to begin the next transaction.
        if !is_transactional {
            pair.diverge();
        }
    }
}

fn end(d: &Draw<'_>, producer: &Producer) -> EndTxnRequest {
    let (id, epoch) = producer.or_other(d);
    new!(EndTxnRequest {
        transactional_id: d.transactional_id(),
        producer_id: id,
        producer_epoch: epoch,
        committed: d.flip(),
    })
}

fn describe_producers(d: &Draw<'_>) -> DescribeProducersRequest {
    let topic = |name| {
        TopicRequest::default()
            .with_name(name)
            .with_partition_indexes(d.indexes())
    };
    DescribeProducersRequest::default().with_topics(d.topics(topic))
}

fn describe(d: &Draw<'_>) -> DescribeTransactionsRequest {
    let ids = d.each(|| d.transactional_id(), |id| id);
    DescribeTransactionsRequest::default().with_transactional_ids(ids)
}

fn list(d: &Draw<'_>, producer: &Producer) -> ListTransactionsRequest {
    let state = || {
        d.word(&[
            "Ongoing",
            "Empty",
            "CompleteCommit",
            "CompleteAbort",
            "Dead",
            "ongoing",
        ])
    };
    let pattern = d.pick(&[d.name(".*"), d.name("trans"), text(""), text("(")]);
    new!(ListTransactionsRequest {
        state_filters: d.maybe(d.each(state, |state| state)).unwrap_or_default(),
        producer_id_filters: Vec::from_iter(d.maybe(producer.or_other(d).0)),
        duration_filter: d.since_or(1, d.mostly(-1, &[-2, 3_600_000]), -1),
        transactional_id_pattern: d.since(2, d.maybe(pattern)),
    })
}

fn write_markers(d: &Draw<'_>, producer: &Producer) -> WriteTxnMarkersRequest {
    let (id, epoch) = producer.or_other(d);
    let topic = new!(WritableTxnMarkerTopic {
        name: d.name(d.mostly("a", &["unknown"])).into(),
        partition_indexes: d.indexes(),
    });
    WriteTxnMarkersRequest::default().with_markers(vec![new!(WritableTxnMarker {
        producer_id: id,
        producer_epoch: epoch,
        transaction_result: d.one_in(8),
        topics: vec![topic],
    })])
}
