//! Commands, which are stored in the quorum's log, and their outcomes, which are only sent.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::access::AccessChange;
use crate::broker::Endpoint;
use crate::command::{
    Addition, Command, Layout, NewTopic, Order, Outcome, PartitionChange, Refusal, Registration,
};
use crate::configs::{Alteration, Configs, Resource};
use crate::ids::{NodeId, PartitionId};
use crate::level::{FeatureLevel, LevelRange};
use crate::partition::{Change, LogIntegrity, Report};

serialize_by_form! {
    Command => CommandForm,
    Registration => RegistrationForm,
    PartitionChange => PartitionChangeForm,
    Change => ChangeForm,
    NewTopic => NewTopicForm,
    Layout => LayoutForm,
    Addition => AdditionForm,
    Alteration => AlterationForm,
    Resource => ResourceForm,
    Order => OrderForm,
    Outcome => OutcomeForm,
    Refusal => RefusalForm,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Command")]
enum CommandForm {
    RegisterBroker(Registration),
    RegisterController(NodeId),
    Fence {
        node: NodeId,
        epoch: i64,
    },
    Unfence {
        node: NodeId,
        epoch: i64,
    },
    ShutDown {
        node: NodeId,
        epoch: i64,
    },
    ChangePartitions {
        node: NodeId,
        epoch: i64,
        changes: Vec<PartitionChange>,
    },
    Recover,
    CreateTopics {
        topics: Vec<NewTopic>,
        max_partitions: usize,
    },
    DeleteTopics(Vec<Uuid>),
    AllocateProducerIds,
    AlterConfigs(Vec<Alteration>),
    AddPartitions {
        additions: Vec<Addition>,
        max_partitions: usize,
    },
    OrderPartitions(Vec<(PartitionId, Order)>),
    UnregisterBroker(NodeId),
    SetDismissed {
        directory_id: Uuid,
        is_dismissed: bool,
    },
    ChangeAccess(Vec<AccessChange>),
    OfferLevels {
        directory_id: Uuid,
        levels: LevelRange,
    },
    RaiseLevel {
        level: FeatureLevel,
        controllers: BTreeSet<Uuid>,
    },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Registration")]
struct RegistrationForm {
    node: NodeId,
    incarnation: Uuid,
    previous_epoch: Option<i64>,
    clean_epoch: Option<i64>,
    directory_id: Uuid,
    rack: Option<String>,
    endpoints: Vec<Endpoint>,
    peer_listener: String,
    min_insync_replicas: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    flush: Option<Configs>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionChange")]
struct PartitionChangeForm {
    topic: Uuid,
    index: i32,
    partition_epoch: i32,
    change: Change,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Change")]
enum ChangeForm {
    Isr(Vec<(NodeId, i64)>),
    HandOver(NodeId),
    Withdraw(LogIntegrity),
    Report(Report),
    Synced,
    Present,
    Lost,
    Mending(bool),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NewTopic")]
struct NewTopicForm {
    id: Uuid,
    name: String,
    layout: Layout,
    configs: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Layout")]
enum LayoutForm {
    Spread {
        partitions: i32,
        replication_factor: Option<i16>,
    },
    Assigned(Vec<(i32, Vec<NodeId>)>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Addition")]
struct AdditionForm {
    topic: Uuid,
    count: i32,
    replicas: Option<Vec<Vec<NodeId>>>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Alteration")]
struct AlterationForm {
    resource: Resource,
    old: Configs,
    new: Configs,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Resource")]
enum ResourceForm {
    Topic(Uuid),
    Broker(NodeId),
    Cluster,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Order")]
enum OrderForm {
    ElectPreferred,
    ElectUnclean,
    Reassign {
        target: Vec<NodeId>,
        may_resize: bool,
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        verifies: bool,
    },
    CancelReassignment,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Outcome")]
enum OutcomeForm {
    Registered { broker_epoch: i64 },
    NotRegistered,
    Applied,
    Topics(Vec<Result<(), Refusal>>),
    ProducerIds(Range<i64>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Refusal")]
enum RefusalForm {
    TopicExists(String),
    InvalidName(String),
    InvalidPartitions(i32),
    InvalidReplicationFactor {
        wanted: i16,
        brokers: usize,
    },
    InvalidAssignment(String),
    TooManyPartitions {
        wanted: usize,
        existing: usize,
        limit: usize,
    },
    UnknownTopicId,
    UnknownPartition,
    NotAnIncrease {
        existing: usize,
        wanted: i32,
    },
    UnknownBroker(NodeId),
    BrokerInUse(NodeId, String),
    Overtaken,
    ElectionNotNeeded,
    NoPreferredLeader,
    NoCandidate,
    NoReassignment,
    Resized {
        from: usize,
        to: usize,
    },
}
