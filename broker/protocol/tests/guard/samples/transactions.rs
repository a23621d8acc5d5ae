//! The requests of transactions.

use kafka_protocol::messages::*;

use super::Source;

pub fn add_partitions(s: &mut Source) -> AddPartitionsToTxnRequest {
    use add_partitions_to_txn_request::AddPartitionsToTxnTopic;
    message!(s, AddPartitionsToTxnRequest {
        v3_and_below_transactional_id[0..]: s.text(),
        v3_and_below_producer_id: ProducerId(s.any()),
        v3_and_below_producer_epoch: s.any(),
        v3_and_below_topics: s.array(|s| message!(s, AddPartitionsToTxnTopic {
            name: s.text(),
            partitions: s.array(Source::any),
        })),
    })
}

pub fn add_offsets(s: &mut Source) -> AddOffsetsToTxnRequest {
    message!(
        s,
        AddOffsetsToTxnRequest {
            transactional_id: s.text(),
            producer_id: ProducerId(s.any()),
            producer_epoch: s.any(),
            group_id: s.text(),
        }
    )
}

pub fn end(s: &mut Source) -> EndTxnRequest {
    message!(
        s,
        EndTxnRequest {
            transactional_id: s.text(),
            producer_id: ProducerId(s.any()),
            producer_epoch: s.any(),
            committed: s.any(),
        }
    )
}

pub fn offset_commit(s: &mut Source) -> TxnOffsetCommitRequest {
    use txn_offset_commit_request::{TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic};
    message!(s, TxnOffsetCommitRequest {
        transactional_id: s.text(),
        group_id: s.text(),
        producer_id: ProducerId(s.any()),
        producer_epoch: s.any(),
        generation_id[3..]: s.any(),
        member_id[3..]: s.text(),
        group_instance_id[3..]: s.nullable(Source::text),
        topics: s.array(|s| message!(s, TxnOffsetCommitRequestTopic {
            name: s.text(),
            partitions: s.array(|s| message!(s, TxnOffsetCommitRequestPartition {
                partition_index: s.any(),
                committed_offset: s.any(),
                committed_leader_epoch[2..]: s.any(),
                committed_metadata: s.nullable(Source::text),
            })),
        })),
    })
}

pub fn write_markers(s: &mut Source) -> WriteTxnMarkersRequest {
    use write_txn_markers_request::{WritableTxnMarker, WritableTxnMarkerTopic};
    message!(s, WriteTxnMarkersRequest {
        markers[1..]: s.array(|s| message!(s, WritableTxnMarker {
            producer_id: ProducerId(s.any()),
            producer_epoch: s.any(),
            transaction_result: s.any(),
            topics: s.array(|s| message!(s, WritableTxnMarkerTopic {
                name: s.text(),
                partition_indexes: s.array(Source::any),
            })),
            coordinator_epoch: s.any(),
        })),
    })
}

pub fn describe_producers(s: &mut Source) -> DescribeProducersRequest {
    message!(s, DescribeProducersRequest {
        topics[0..]: s.array(|s| message!(s, describe_producers_request::TopicRequest {
            name: s.text(),
            partition_indexes: s.array(Source::any),
        })),
    })
}

pub fn describe(s: &mut Source) -> DescribeTransactionsRequest {
    message!(
        s,
        DescribeTransactionsRequest {
            transactional_ids: s.array(Source::text),
        }
    )
}

pub fn list(s: &mut Source) -> ListTransactionsRequest {
    message!(s, ListTransactionsRequest {
        state_filters: s.array(Source::text),
        producer_id_filters: s.array(|s| ProducerId(s.any())),
        duration_filter[1..]: s.any(),
        transactional_id_pattern[2..]: s.nullable(Source::text),
    })
}
