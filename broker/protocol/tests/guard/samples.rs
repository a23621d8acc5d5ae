//! Random requests from `kafka-protocol`'s own encoder, with every field that the version has.
//!
//! Nothing here reads the guard's layouts, so the two are independent accounts of each request.

use std::collections::BTreeMap;

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, Request, StrBytes};
use penstock_protocol::ServedApi;
use rand::distr::{Distribution, StandardUniform};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use uuid::Uuid;

pub struct Sample {
    /// The request less its size prefix.
    pub frame: Vec<u8>,
    pub body_start: usize,
    pub correlation_id: i32,
    /// Array elements and tagged fields, the header's included.
    pub elements: usize,
    /// Whether the crate decodes this as a body of the same request and version.
    pub decodes: fn(Bytes, i16) -> bool,
}

pub fn sample(api: ApiKey, version: i16, seed: u64) -> Sample {
    let source = Source {
        random: SmallRng::seed_from_u64(seed),
        version,
        flexible: api.request_header_version(version) >= 2,
        elements: 0,
    };
    match ServedApi::from_key(api).expect("only served requests have samples") {
        ServedApi::Produce => source.encode(produce),
        ServedApi::Fetch => source.encode(fetch),
        ServedApi::ListOffsets => source.encode(list_offsets),
        ServedApi::Metadata => source.encode(metadata),
        ServedApi::OffsetForLeaderEpoch => source.encode(offset_for_leader_epoch),
        ServedApi::ApiVersions => source.encode(api_versions),
        ServedApi::CreateTopics => source.encode(create_topics),
        ServedApi::DeleteTopics => source.encode(delete_topics),
        ServedApi::DeleteRecords => source.encode(delete_records),
        ServedApi::InitProducerId => source.encode(init_producer_id),
        ServedApi::AddPartitionsToTxn => source.encode(transactions::add_partitions),
        ServedApi::AddOffsetsToTxn => source.encode(transactions::add_offsets),
        ServedApi::EndTxn => source.encode(transactions::end),
        ServedApi::TxnOffsetCommit => source.encode(transactions::offset_commit),
        ServedApi::WriteTxnMarkers => source.encode(transactions::write_markers),
        ServedApi::DescribeProducers => source.encode(transactions::describe_producers),
        ServedApi::DescribeTransactions => source.encode(transactions::describe),
        ServedApi::ListTransactions => source.encode(transactions::list),
        ServedApi::DescribeConfigs => source.encode(describe_configs),
        ServedApi::DescribeCluster => source.encode(describe_cluster),
        ServedApi::AlterConfigs => source.encode(admin::alter_configs),
        ServedApi::IncrementalAlterConfigs => source.encode(admin::incremental_alter_configs),
        ServedApi::CreatePartitions => source.encode(admin::create_partitions),
        ServedApi::ElectLeaders => source.encode(admin::elect_leaders),
        ServedApi::AlterPartitionReassignments => source.encode(admin::alter_reassignments),
        ServedApi::ListPartitionReassignments => source.encode(admin::list_reassignments),
        ServedApi::DescribeLogDirs => source.encode(admin::describe_log_dirs),
        ServedApi::DescribeQuorum => source.encode(admin::describe_quorum),
        ServedApi::AddRaftVoter => source.encode(admin::add_voter),
        ServedApi::RemoveRaftVoter => source.encode(admin::remove_voter),
        ServedApi::UnregisterBroker => source.encode(admin::unregister_broker),
        ServedApi::FindCoordinator => source.encode(groups::find_coordinator),
        ServedApi::JoinGroup => source.encode(groups::join_group),
        ServedApi::SyncGroup => source.encode(groups::sync_group),
        ServedApi::Heartbeat => source.encode(groups::heartbeat),
        ServedApi::LeaveGroup => source.encode(groups::leave_group),
        ServedApi::OffsetCommit => source.encode(groups::offset_commit),
        ServedApi::OffsetFetch => source.encode(groups::offset_fetch),
        ServedApi::OffsetDelete => source.encode(groups::offset_delete),
        ServedApi::DescribeGroups => source.encode(groups::describe_groups),
        ServedApi::ListGroups => source.encode(groups::list_groups),
        ServedApi::DeleteGroups => source.encode(groups::delete_groups),
        ServedApi::ConsumerGroupHeartbeat => source.encode(groups::consumer_group_heartbeat),
        ServedApi::ConsumerGroupDescribe => source.encode(groups::consumer_group_describe),
        ServedApi::SaslHandshake => source.encode(access::handshake),
        ServedApi::SaslAuthenticate => source.encode(access::authenticate),
        ServedApi::CreateAcls => source.encode(access::create_acls),
        ServedApi::DescribeAcls => source.encode(access::describe_acls),
        ServedApi::DeleteAcls => source.encode(access::delete_acls),
        ServedApi::DescribeUserScramCredentials => source.encode(access::describe_users),
        ServedApi::AlterUserScramCredentials => source.encode(access::alter_users),
        ServedApi::DescribeClientQuotas => source.encode(access::describe_quotas),
        ServedApi::AlterClientQuotas => source.encode(access::alter_quotas),
    }
}

struct Source {
    random: SmallRng,
    version: i16,
    flexible: bool,
    elements: usize,
}

/// Builds a message with random tagged fields, setting each field in the versions given for it.
macro_rules! message {
    ($source:ident, $type:ty { $($field:ident $([$versions:pat])?: $value:expr),* $(,)? }) => {{
        let mut message = <$type>::default();
        $(if true $(&& matches!($source.version, $versions))? {
            message.$field = $value;
        })*
        message.unknown_tagged_fields = $source.tags();
        message
    }};
}

// After the macro, which it uses.
mod access;
mod admin;
mod groups;
mod transactions;

impl Source {
    fn encode<R: Request>(mut self, build: fn(&mut Source) -> R) -> Sample {
        let s = &mut self;
        let header = message!(
            s,
            RequestHeader {
                request_api_key: R::KEY,
                request_api_version: s.version,
                correlation_id: s.any(),
                client_id: s.nullable(Source::text),
            }
        );
        let mut frame = BytesMut::new();
        header
            .encode(&mut frame, R::header_version(s.version))
            .unwrap();
        let body_start = frame.len();
        build(s).encode(&mut frame, s.version).unwrap();
        Sample {
            frame: frame.to_vec(),
            body_start,
            correlation_id: header.correlation_id,
            elements: s.elements,
            decodes: |mut body, version| R::decode(&mut body, version).is_ok(),
        }
    }

    fn any<T>(&mut self) -> T
    where
        StandardUniform: Distribution<T>,
    {
        self.random.random()
    }

    fn broker(&mut self) -> BrokerId {
        BrokerId(self.any())
    }

    fn uuid(&mut self) -> Uuid {
        Uuid::from_u128(self.any())
    }

    /// Now and then long enough for a varint of two bytes.
    fn length(&mut self) -> usize {
        let most = if self.random.random_ratio(1, 12) {
            200
        } else {
            6
        };
        self.random.random_range(0..most)
    }

    fn text<T: From<StrBytes>>(&mut self) -> T {
        let text = (0..self.length()).map(|_| if self.any() { 'a' } else { 'é' });
        StrBytes::from_string(text.collect()).into()
    }

    fn bytes(&mut self) -> Bytes {
        (0..self.length()).map(|_| self.any::<u8>()).collect()
    }

    fn nullable<T>(&mut self, build: impl FnOnce(&mut Source) -> T) -> Option<T> {
        self.random.random_ratio(3, 4).then(|| build(self))
    }

    fn array<T>(&mut self, build: impl Fn(&mut Source) -> T) -> Vec<T> {
        let count = self.random.random_range(0..4);
        self.elements += count;
        (0..count).map(|_| build(self)).collect()
    }

    fn tags(&mut self) -> BTreeMap<i32, Bytes> {
        let mut tags = BTreeMap::new();
        while self.flexible && self.random.random_ratio(1, 3) {
            tags.insert(self.random.random_range(10..1000), self.bytes());
        }
        self.elements += tags.len();
        tags
    }
}

fn produce(s: &mut Source) -> ProduceRequest {
    message!(
        s,
        ProduceRequest {
            transactional_id: s.nullable(Source::text),
            acks: s.any(),
            timeout_ms: s.any(),
            topic_data: s.array(|s| message!(
                s,
                produce_request::TopicProduceData {
                    name: s.text(),
                    partition_data: s.array(|s| message!(
                        s,
                        produce_request::PartitionProduceData {
                            index: s.any(),
                            records: s.nullable(Source::bytes),
                        }
                    )),
                }
            )),
        }
    )
}

fn fetch(s: &mut Source) -> FetchRequest {
    let request = message!(s, FetchRequest {
        cluster_id[12..]: s.nullable(Source::text),
        replica_id: s.broker(),
        max_wait_ms: s.any(),
        min_bytes: s.any(),
        max_bytes: s.any(),
        isolation_level: s.any(),
        session_id[7..]: s.any(),
        session_epoch[7..]: s.any(),
        topics: s.array(|s| message!(s, fetch_request::FetchTopic {
            topic[0..=12]: s.text(),
            topic_id[13..]: s.uuid(),
            partitions: s.array(|s| message!(s, fetch_request::FetchPartition {
                partition: s.any(),
                current_leader_epoch[9..]: s.any(),
                fetch_offset: s.any(),
                last_fetched_epoch[12..]: s.any(),
                log_start_offset[5..]: s.any(),
                partition_max_bytes: s.any(),
            })),
        })),
        forgotten_topics_data[7..]: s.array(|s| message!(s, fetch_request::ForgottenTopic {
            topic[0..=12]: s.text(),
            topic_id[13..]: s.uuid(),
            partitions: s.array(Source::any),
        })),
        rack_id[11..]: s.text(),
    });
    // The cluster id travels as a tagged field.
    s.elements += usize::from(request.cluster_id.is_some());
    request
}

fn list_offsets(s: &mut Source) -> ListOffsetsRequest {
    message!(s, ListOffsetsRequest {
        replica_id: s.broker(),
        isolation_level[2..]: s.any(),
        topics: s.array(|s| message!(s, list_offsets_request::ListOffsetsTopic {
            name: s.text(),
            partitions: s.array(|s| message!(s, list_offsets_request::ListOffsetsPartition {
                partition_index: s.any(),
                current_leader_epoch[4..]: s.any(),
                timestamp: s.any(),
            })),
        })),
    })
}

fn metadata(s: &mut Source) -> MetadataRequest {
    let topics = |s: &mut Source| {
        s.array(|s| {
            message!(s, metadata_request::MetadataRequestTopic {
                topic_id[10..]: s.uuid(),
                name[0..=9]: Some(s.text()),
                name[10..]: s.nullable(Source::text),
            })
        })
    };
    message!(s, MetadataRequest {
        topics[0]: Some(topics(s)),
        topics[1..]: s.nullable(topics),
        allow_auto_topic_creation[4..]: s.any(),
        include_cluster_authorized_operations[8..=10]: s.any(),
        include_topic_authorized_operations[8..]: s.any(),
    })
}

fn offset_for_leader_epoch(s: &mut Source) -> OffsetForLeaderEpochRequest {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    message!(s, OffsetForLeaderEpochRequest {
        replica_id[3..]: s.broker(),
        topics: s.array(|s| message!(s, OffsetForLeaderTopic {
            topic: s.text(),
            partitions: s.array(|s| message!(s, OffsetForLeaderPartition {
                partition: s.any(),
                current_leader_epoch: s.any(),
                leader_epoch: s.any(),
            })),
        })),
    })
}

fn api_versions(s: &mut Source) -> ApiVersionsRequest {
    message!(s, ApiVersionsRequest {
        client_software_name[3..]: s.text(),
        client_software_version[3..]: s.text(),
    })
}

fn create_topics(s: &mut Source) -> CreateTopicsRequest {
    use create_topics_request::{CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig};
    message!(
        s,
        CreateTopicsRequest {
            topics: s.array(|s| message!(
                s,
                CreatableTopic {
                    name: s.text(),
                    num_partitions: s.any(),
                    replication_factor: s.any(),
                    assignments: s.array(|s| message!(
                        s,
                        CreatableReplicaAssignment {
                            partition_index: s.any(),
                            broker_ids: s.array(Source::broker),
                        }
                    )),
                    configs: s.array(|s| message!(
                        s,
                        CreatableTopicConfig {
                            name: s.text(),
                            value: s.nullable(Source::text),
                        }
                    )),
                }
            )),
            timeout_ms: s.any(),
            validate_only: s.any(),
        }
    )
}

fn delete_topics(s: &mut Source) -> DeleteTopicsRequest {
    message!(s, DeleteTopicsRequest {
        topics[6..]: s.array(|s| message!(s, delete_topics_request::DeleteTopicState {
            name: s.nullable(Source::text),
            topic_id: s.uuid(),
        })),
        topic_names[0..=5]: s.array(Source::text),
        timeout_ms: s.any(),
    })
}

fn delete_records(s: &mut Source) -> DeleteRecordsRequest {
    message!(
        s,
        DeleteRecordsRequest {
            topics: s.array(|s| message!(
                s,
                delete_records_request::DeleteRecordsTopic {
                    name: s.text(),
                    partitions: s.array(|s| message!(
                        s,
                        delete_records_request::DeleteRecordsPartition {
                            partition_index: s.any(),
                            offset: s.any(),
                        }
                    )),
                }
            )),
            timeout_ms: s.any(),
        }
    )
}

fn init_producer_id(s: &mut Source) -> InitProducerIdRequest {
    message!(s, InitProducerIdRequest {
        transactional_id: s.nullable(Source::text),
        transaction_timeout_ms: s.any(),
        producer_id[3..]: ProducerId(s.any()),
        producer_epoch[3..]: s.any(),
    })
}

fn describe_configs(s: &mut Source) -> DescribeConfigsRequest {
    message!(s, DescribeConfigsRequest {
        resources: s.array(|s| message!(s, describe_configs_request::DescribeConfigsResource {
            resource_type: s.any(),
            resource_name: s.text(),
            configuration_keys: s.nullable(|s| s.array(Source::text)),
        })),
        include_synonyms: s.any(),
        include_documentation[3..]: s.any(),
    })
}

fn describe_cluster(s: &mut Source) -> DescribeClusterRequest {
    message!(s, DescribeClusterRequest {
        include_cluster_authorized_operations: s.any(),
        endpoint_type[1..]: s.any(),
        include_fenced_brokers[2..]: s.any(),
    })
}
