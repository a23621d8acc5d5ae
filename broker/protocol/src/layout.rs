//! The table of the requests that are served: the versions and the layout of each.
//!
//! The table declares both [`REQUESTS`], which the guard and ApiVersions read, and [`ServedApi`],
//! on which other code matches without a wildcard arm. To add a request:
//!
//! 1. Add a row, named as its `ApiKey` is. The guard now accepts it and ApiVersions lists it.
//! 2. Give it a handler in `broker/node/src/api/dispatch.rs`. The handler checks the ACLs.
//! 3. Give it a sample in `broker/protocol/tests/guard/samples.rs`.
//! 4. State its ACL rule in `tools/tests/end_to_end/security/rules.rs`.
//! 5. Test its behaviour in `tools/tests/end_to_end/`. If clients rely on a range of its versions,
//!    pin that in `protocol/connection.rs` there, whose list needn't have every request.
//! 6. Send every version of it in `tools/tests/differential/`, and run
//!    `cargo xtask test conformance -- differential`. With more than one seed, that test fails if
//!    an advertised version was never compared. Without a Kafka it is skipped, and passes.
//! 7. Add it to the table of requests in `docs/compatibility.md`, and to `CHANGELOG.md`.
//!
//! After step 1, the files of steps 2 to 4 fail to compile until they name the request. The
//! compiler doesn't ask for steps 5 to 7.
//!
//! A layout says only what the guard needs to step over a field. It must agree with
//! `kafka-protocol`'s decoder at every version in its range, which the property tests check.
//! Whether a version is flexible (compact lengths, tagged fields) follows from its header version.
//!
//! Every tagged field that the decoder knows is listed, even one that only later versions have:
//! the decoder reads a known tag by its type and pays no heed to the size sent with it.

use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use Kind::{Array, Bytes, Fixed, NullableArray, NullableBytes, NullableString, String, Struct};

pub(crate) struct Layout {
    pub(crate) api: ApiKey,
    pub(crate) served: ServedApi,
    pub(crate) versions: RangeInclusive<i16>,
    pub(crate) body: &'static [Field],
}

pub(crate) enum Kind {
    /// A number, boolean or UUID of this many bytes.
    Fixed(usize),
    String,
    NullableString,
    Bytes,
    NullableBytes,
    Array(&'static Kind),
    NullableArray(&'static Kind),
    /// Fields in order, then tagged fields in flexible versions.
    Struct(&'static [Field]),
}

pub(crate) struct Field {
    pub(crate) name: &'static str,
    pub(crate) kind: Kind,
    pub(crate) tag: Option<u32>,
    since: i16,
    until: i16,
}

const fn field(name: &'static str, kind: Kind) -> Field {
    Field {
        name,
        kind,
        tag: None,
        since: 0,
        until: i16::MAX,
    }
}

impl Field {
    const fn since(self, since: i16) -> Field {
        Field { since, ..self }
    }

    const fn until(self, until: i16) -> Field {
        Field { until, ..self }
    }

    const fn tag(self, tag: u32) -> Field {
        Field {
            tag: Some(tag),
            ..self
        }
    }

    pub(crate) fn is_in(&self, version: i16) -> bool {
        self.since <= version && version <= self.until
    }
}

const BOOL: Kind = Fixed(1);
const I8: Kind = Fixed(1);
const I16: Kind = Fixed(2);
const I32: Kind = Fixed(4);
const I64: Kind = Fixed(8);
const F64: Kind = Fixed(8);
const UUID: Kind = Fixed(16);
const TOPIC_PARTITIONS: Kind = Struct(&[field("name", String), field("partitions", Array(&I32))]);

const ACL_FILTER: &[Field] = &[
    field("resource_type_filter", I8),
    field("resource_name_filter", NullableString),
    field("pattern_type_filter", I8),
    field("principal_filter", NullableString),
    field("host_filter", NullableString),
    field("operation", I8),
    field("permission_type", I8),
];

/// Declares [`ServedApi`] and [`REQUESTS`] from the same rows, so that the two can't disagree.
macro_rules! requests {
    ($($name:ident { versions: $versions:expr, body: $body:expr },)*) => {
        /// A request that is served. Match on it without a wildcard arm wherever each request
        /// needs a decision, so that a new request can't be forgotten there.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ServedApi {
            $(
                #[doc = concat!("The ", stringify!($name), " request.")]
                $name,
            )*
        }

        pub(crate) static REQUESTS: &[Layout] = &[$(
            Layout {
                api: ApiKey::$name,
                served: ServedApi::$name,
                versions: $versions,
                body: $body,
            },
        )*];
    };
}

impl ServedApi {
    /// The request with this key, or `None` if it isn't served.
    pub fn from_key(api: ApiKey) -> Option<ServedApi> {
        let layout = REQUESTS.iter().find(|layout| layout.api == api)?;
        Some(layout.served)
    }
}

// Produce and Fetch come first, since the guard searches in order.
requests! {
    Produce { versions: 3..=12, body: &[
        field("transactional_id", NullableString),
        field("acks", I16),
        field("timeout_ms", I32),
        field("topic_data", Array(&Struct(&[
            field("name", String),
            field("partition_data", Array(&Struct(&[
                field("index", I32),
                field("records", NullableBytes),
            ]))),
        ]))),
    ] },
    Fetch { versions: 4..=13, body: &[
        field("replica_id", I32).until(14),
        field("max_wait_ms", I32),
        field("min_bytes", I32),
        field("max_bytes", I32),
        field("isolation_level", I8),
        field("session_id", I32).since(7),
        field("session_epoch", I32).since(7),
        field("topics", Array(&Struct(&[
            field("topic", String).until(12),
            field("topic_id", UUID).since(13),
            field("partitions", Array(&Struct(&[
                field("partition", I32),
                field("current_leader_epoch", I32).since(9),
                field("fetch_offset", I64),
                field("last_fetched_epoch", I32).since(12),
                field("log_start_offset", I64).since(5),
                field("partition_max_bytes", I32),
                field("replica_directory_id", UUID).tag(0).since(17),
                field("high_watermark", I64).tag(1).since(18),
            ]))),
        ]))),
        field("forgotten_topics_data", Array(&Struct(&[
            field("topic", String).until(12),
            field("topic_id", UUID).since(13),
            field("partitions", Array(&I32)),
        ]))).since(7),
        field("rack_id", String).since(11),
        field("cluster_id", NullableString).tag(0),
        field("replica_state", Struct(&[
            field("replica_id", I32),
            field("replica_epoch", I64),
        ])).tag(1).since(15),
    ] },
    ListOffsets { versions: 1..=7, body: &[
        field("replica_id", I32),
        field("isolation_level", I8).since(2),
        field("topics", Array(&Struct(&[
            field("name", String),
            field("partitions", Array(&Struct(&[
                field("partition_index", I32),
                field("current_leader_epoch", I32).since(4),
                field("timestamp", I64),
            ]))),
        ]))),
    ] },
    Metadata { versions: 0..=12, body: &[
        field("topics", Array(&Struct(&[field("name", String)]))).until(0),
        field("topics", NullableArray(&Struct(&[
            field("topic_id", UUID).since(10),
            field("name", String).until(9),
            field("name", NullableString).since(10),
        ]))).since(1),
        field("allow_auto_topic_creation", BOOL).since(4),
        field("include_cluster_authorized_operations", BOOL).since(8).until(10),
        field("include_topic_authorized_operations", BOOL).since(8),
    ] },
    ApiVersions { versions: 0..=4, body: &[
        field("client_software_name", String).since(3),
        field("client_software_version", String).since(3),
    ] },
    CreateTopics { versions: 2..=7, body: &[
        field("topics", Array(&Struct(&[
            field("name", String),
            field("num_partitions", I32),
            field("replication_factor", I16),
            field("assignments", Array(&Struct(&[
                field("partition_index", I32),
                field("broker_ids", Array(&I32)),
            ]))),
            field("configs", Array(&Struct(&[
                field("name", String),
                field("value", NullableString),
            ]))),
        ]))),
        field("timeout_ms", I32),
        field("validate_only", BOOL),
    ] },
    DeleteTopics { versions: 1..=6, body: &[
        field("topics", Array(&Struct(&[
            field("name", NullableString),
            field("topic_id", UUID),
        ]))).since(6),
        field("topic_names", Array(&String)).until(5),
        field("timeout_ms", I32),
    ] },
    DeleteRecords { versions: 0..=2, body: &[
        field("topics", Array(&Struct(&[
            field("name", String),
            field("partitions", Array(&Struct(&[
                field("partition_index", I32),
                field("offset", I64),
            ]))),
        ]))),
        field("timeout_ms", I32),
    ] },
    InitProducerId { versions: 0..=5, body: &[
        field("transactional_id", NullableString),
        field("transaction_timeout_ms", I32),
        field("producer_id", I64).since(3),
        field("producer_epoch", I16).since(3),
    ] },
    AddPartitionsToTxn { versions: 0..=3, body: &[
        field("transactional_id", String),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("topics", Array(&TOPIC_PARTITIONS)),
    ] },
    AddOffsetsToTxn { versions: 0..=4, body: &[
        field("transactional_id", String),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("group_id", String),
    ] },
    EndTxn { versions: 0..=5, body: &[
        field("transactional_id", String),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("committed", BOOL),
    ] },
    TxnOffsetCommit { versions: 0..=5, body: &[
        field("transactional_id", String),
        field("group_id", String),
        field("producer_id", I64),
        field("producer_epoch", I16),
        field("generation_id", I32).since(3),
        field("member_id", String).since(3),
        field("group_instance_id", NullableString).since(3),
        field("topics", Array(&Struct(&[
            field("name", String),
            field("partitions", Array(&Struct(&[
                field("partition_index", I32),
                field("committed_offset", I64),
                field("committed_leader_epoch", I32).since(2),
                field("committed_metadata", NullableString),
            ]))),
        ]))),
    ] },
    WriteTxnMarkers { versions: 1..=1, body: &[
        field("markers", Array(&Struct(&[
            field("producer_id", I64),
            field("producer_epoch", I16),
            field("transaction_result", BOOL),
            field("topics", Array(&TOPIC_PARTITIONS)),
            field("coordinator_epoch", I32),
        ]))),
    ] },
    DescribeProducers { versions: 0..=0, body: &[
        field("topics", Array(&TOPIC_PARTITIONS)),
    ] },
    DescribeTransactions { versions: 0..=0, body: &[
        field("transactional_ids", Array(&String)),
    ] },
    ListTransactions { versions: 0..=2, body: &[
        field("state_filters", Array(&String)),
        field("producer_id_filters", Array(&I64)),
        field("duration_filter", I64).since(1),
        field("transactional_id_pattern", NullableString).since(2),
    ] },
    OffsetForLeaderEpoch { versions: 2..=4, body: &[
        field("replica_id", I32).since(3),
        field("topics", Array(&Struct(&[
            field("topic", String),
            field("partitions", Array(&Struct(&[
                field("partition", I32),
                field("current_leader_epoch", I32),
                field("leader_epoch", I32),
            ]))),
        ]))),
    ] },
    DescribeConfigs { versions: 1..=4, body: &[
        field("resources", Array(&Struct(&[
            field("resource_type", I8),
            field("resource_name", String),
            field("configuration_keys", NullableArray(&String)),
        ]))),
        field("include_synonyms", BOOL),
        field("include_documentation", BOOL).since(3),
    ] },
    DescribeCluster { versions: 0..=2, body: &[
        field("include_cluster_authorized_operations", BOOL),
        field("endpoint_type", I8).since(1),
        field("include_fenced_brokers", BOOL).since(2),
    ] },
    AlterConfigs { versions: 0..=2, body: &[
        field("resources", Array(&Struct(&[
            field("resource_type", I8),
            field("resource_name", String),
            field("configs", Array(&Struct(&[
                field("name", String),
                field("value", NullableString),
            ]))),
        ]))),
        field("validate_only", BOOL),
    ] },
    IncrementalAlterConfigs { versions: 0..=1, body: &[
        field("resources", Array(&Struct(&[
            field("resource_type", I8),
            field("resource_name", String),
            field("configs", Array(&Struct(&[
                field("name", String),
                field("config_operation", I8),
                field("value", NullableString),
            ]))),
        ]))),
        field("validate_only", BOOL),
    ] },
    CreatePartitions { versions: 0..=3, body: &[
        field("topics", Array(&Struct(&[
            field("name", String),
            field("count", I32),
            field("assignments", NullableArray(&Struct(&[field("broker_ids", Array(&I32))]))),
        ]))),
        field("timeout_ms", I32),
        field("validate_only", BOOL),
    ] },
    ElectLeaders { versions: 0..=2, body: &[
        field("election_type", I8).since(1),
        field("topic_partitions", NullableArray(&TOPIC_PARTITIONS)),
        field("timeout_ms", I32),
    ] },
    AlterPartitionReassignments { versions: 0..=1, body: &[
        field("timeout_ms", I32),
        field("allow_replication_factor_change", BOOL).since(1),
        field("topics", Array(&Struct(&[
            field("name", String),
            field("partitions", Array(&Struct(&[
                field("partition_index", I32),
                field("replicas", NullableArray(&I32)),
            ]))),
        ]))),
    ] },
    ListPartitionReassignments { versions: 0..=0, body: &[
        field("timeout_ms", I32),
        field("topics", NullableArray(&TOPIC_PARTITIONS)),
    ] },
    DescribeLogDirs { versions: 1..=4, body: &[
        field("topics", NullableArray(&TOPIC_PARTITIONS)),
    ] },
    DescribeQuorum { versions: 0..=2, body: &[
        field("topics", Array(&Struct(&[
            field("topic_name", String),
            field("partitions", Array(&Struct(&[field("partition_index", I32)]))),
        ]))),
    ] },
    AddRaftVoter { versions: 0..=0, body: &[
        field("cluster_id", NullableString),
        field("timeout_ms", I32),
        field("voter_id", I32),
        field("voter_directory_id", UUID),
        field("listeners", Array(&Struct(&[
            field("name", String),
            field("host", String),
            field("port", I16),
        ]))),
    ] },
    RemoveRaftVoter { versions: 0..=0, body: &[
        field("cluster_id", NullableString),
        field("voter_id", I32),
        field("voter_directory_id", UUID),
    ] },
    UnregisterBroker { versions: 0..=0, body: &[
        field("broker_id", I32),
    ] },
    FindCoordinator { versions: 0..=4, body: &[
        field("key", String).until(3),
        field("key_type", I8).since(1),
        field("coordinator_keys", Array(&String)).since(4),
    ] },
    JoinGroup { versions: 0..=9, body: &[
        field("group_id", String),
        field("session_timeout_ms", I32),
        field("rebalance_timeout_ms", I32).since(1),
        field("member_id", String),
        field("group_instance_id", NullableString).since(5),
        field("protocol_type", String),
        field("protocols", Array(&Struct(&[
            field("name", String),
            field("metadata", Bytes),
        ]))),
        field("reason", NullableString).since(8),
    ] },
    SyncGroup { versions: 0..=5, body: &[
        field("group_id", String),
        field("generation_id", I32),
        field("member_id", String),
        field("group_instance_id", NullableString).since(3),
        field("protocol_type", NullableString).since(5),
        field("protocol_name", NullableString).since(5),
        field("assignments", Array(&Struct(&[
            field("member_id", String),
            field("assignment", Bytes),
        ]))),
    ] },
    Heartbeat { versions: 0..=4, body: &[
        field("group_id", String),
        field("generation_id", I32),
        field("member_id", String),
        field("group_instance_id", NullableString).since(3),
    ] },
    LeaveGroup { versions: 0..=5, body: &[
        field("group_id", String),
        field("member_id", String).until(2),
        field("members", Array(&Struct(&[
            field("member_id", String),
            field("group_instance_id", NullableString),
            field("reason", NullableString).since(5),
        ]))).since(3),
    ] },
    OffsetCommit { versions: 2..=9, body: &[
        field("group_id", String),
        field("generation_id_or_member_epoch", I32),
        field("member_id", String),
        field("group_instance_id", NullableString).since(7),
        field("retention_time_ms", I64).until(4),
        field("topics", Array(&Struct(&[
            field("name", String),
            field("partitions", Array(&Struct(&[
                field("partition_index", I32),
                field("committed_offset", I64),
                field("committed_leader_epoch", I32).since(6),
                field("committed_metadata", NullableString),
            ]))),
        ]))),
    ] },
    OffsetFetch { versions: 1..=9, body: &[
        field("group_id", String).until(7),
        field("topics", Array(&TOPIC_PARTITIONS)).until(1),
        field("topics", NullableArray(&TOPIC_PARTITIONS)).since(2).until(7),
        field("groups", Array(&Struct(&[
            field("group_id", String),
            field("member_id", NullableString).since(9),
            field("member_epoch", I32).since(9),
            field("topics", NullableArray(&TOPIC_PARTITIONS)),
        ]))).since(8),
        field("require_stable", BOOL).since(7),
    ] },
    OffsetDelete { versions: 0..=0, body: &[
        field("group_id", String),
        field("topics", Array(&TOPIC_PARTITIONS)),
    ] },
    DescribeGroups { versions: 0..=6, body: &[
        field("groups", Array(&String)),
        field("include_authorized_operations", BOOL).since(3),
    ] },
    ListGroups { versions: 0..=5, body: &[
        field("states_filter", Array(&String)).since(4),
        field("types_filter", Array(&String)).since(5),
    ] },
    DeleteGroups { versions: 0..=2, body: &[
        field("groups_names", Array(&String)),
    ] },
    ConsumerGroupHeartbeat { versions: 0..=1, body: &[
        field("group_id", String),
        field("member_id", String),
        field("member_epoch", I32),
        field("instance_id", NullableString),
        field("rack_id", NullableString),
        field("rebalance_timeout_ms", I32),
        field("subscribed_topic_names", NullableArray(&String)),
        field("subscribed_topic_regex", NullableString).since(1),
        field("server_assignor", NullableString),
        field("topic_partitions", NullableArray(&Struct(&[
            field("topic_id", UUID),
            field("partitions", Array(&I32)),
        ]))),
    ] },
    ConsumerGroupDescribe { versions: 0..=1, body: &[
        field("group_ids", Array(&String)),
        field("include_authorized_operations", BOOL),
    ] },
    SaslHandshake { versions: 0..=1, body: &[
        field("mechanism", String),
    ] },
    SaslAuthenticate { versions: 0..=2, body: &[
        field("auth_bytes", Bytes),
    ] },
    CreateAcls { versions: 1..=3, body: &[
        field("creations", Array(&Struct(&[
            field("resource_type", I8),
            field("resource_name", String),
            field("resource_pattern_type", I8),
            field("principal", String),
            field("host", String),
            field("operation", I8),
            field("permission_type", I8),
        ]))),
    ] },
    DescribeAcls { versions: 1..=3, body: ACL_FILTER },
    DeleteAcls { versions: 1..=3, body: &[
        field("filters", Array(&Struct(ACL_FILTER))),
    ] },
    DescribeUserScramCredentials { versions: 0..=0, body: &[
        field("users", NullableArray(&Struct(&[field("name", String)]))),
    ] },
    AlterUserScramCredentials { versions: 0..=0, body: &[
        field("deletions", Array(&Struct(&[field("name", String), field("mechanism", I8)]))),
        field("upsertions", Array(&Struct(&[
            field("name", String),
            field("mechanism", I8),
            field("iterations", I32),
            field("salt", Bytes),
            field("salted_password", Bytes),
        ]))),
    ] },
    DescribeClientQuotas { versions: 0..=1, body: &[
        field("components", Array(&Struct(&[
            field("entity_type", String),
            field("match_type", I8),
            field("match", NullableString),
        ]))),
        field("strict", BOOL),
    ] },
    AlterClientQuotas { versions: 0..=1, body: &[
        field("entries", Array(&Struct(&[
            field("entity", Array(&Struct(&[
                field("entity_type", String),
                field("entity_name", NullableString),
            ]))),
            field("ops", Array(&Struct(&[
                field("key", String),
                field("value", F64),
                field("remove", BOOL),
            ]))),
        ]))),
        field("validate_only", BOOL),
    ] },
}
