//! The image, which is stored in the quorum's snapshot, and all that it holds but access.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use penstock_engine::{LeaderEpoch, Offset};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

use crate::access::Access;
use crate::broker::{Broker, BrokerState, Endpoint};
use crate::configs::Configs;
use crate::ids::{NodeId, PartitionId};
use crate::image::Image;
use crate::level::{FeatureLevel, LevelRange};
use crate::partition::{Absence, LogEnd, LogIntegrity, Partition, Reassignment, Report};
use crate::topic::Topic;

serialize_by_form! {
    NodeId => NodeIdForm,
    PartitionId => PartitionIdForm,
    Broker => BrokerForm,
    BrokerState => BrokerStateForm,
    Endpoint => EndpointForm,
    Topic => TopicForm,
    Partition => PartitionForm,
    LogIntegrity => LogIntegrityForm,
    Report => ReportForm,
    LogEnd => LogEndForm,
    Reassignment => ReassignmentForm,
    Absence => AbsenceForm,
    FeatureLevel => FeatureLevelForm,
    LevelRange => LevelRangeForm,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "NodeId")]
struct NodeIdForm(i32);

#[derive(Serialize, Deserialize)]
#[serde(remote = "PartitionId")]
struct PartitionIdForm {
    topic: Uuid,
    index: i32,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Broker")]
struct BrokerForm {
    epoch: i64,
    #[serde(rename = "standing")]
    state: BrokerState,
    incarnation: Uuid,
    directory_id: Uuid,
    rack: Option<String>,
    endpoints: Vec<Endpoint>,
    peer_listener: String,
    min_insync_replicas: Option<i32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    flush: Option<Configs>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "BrokerState")]
enum BrokerStateForm {
    Active,
    Stopping,
    Fenced,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Endpoint")]
struct EndpointForm {
    listener: String,
    host: String,
    port: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Topic")]
struct TopicForm {
    id: Uuid,
    name: Arc<str>,
    configs: BTreeMap<String, String>,
    partitions: Vec<Partition>,
    #[serde(default)]
    grows: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Partition")]
struct PartitionForm {
    leader: Option<NodeId>,
    leader_epoch: LeaderEpoch,
    partition_epoch: i32,
    replicas: Vec<NodeId>,
    isr: Vec<NodeId>,
    min_isr: usize,
    eligible: BTreeMap<NodeId, LogIntegrity>,
    reports: BTreeMap<NodeId, Report>,
    may_have_lost: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    successor: Option<NodeId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reassignment: Option<Reassignment>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    former: BTreeSet<NodeId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    unsynced: BTreeSet<NodeId>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    absent: BTreeMap<NodeId, Absence>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    outdated: BTreeSet<NodeId>,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    mending: BTreeSet<NodeId>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LogIntegrity")]
enum LogIntegrityForm {
    Suspect,
    Unproven,
    IfSynced,
    Whole,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Report")]
struct ReportForm {
    log: Option<LogEnd>,
    syncs_all: bool,
    allows_unclean: bool,
    #[serde(default)]
    is_partial: bool,
    #[serde(default)]
    may_return: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "LogEnd")]
struct LogEndForm {
    epoch: Option<LeaderEpoch>,
    offset: Offset,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Reassignment")]
struct ReassignmentForm {
    original: Vec<NodeId>,
    target: Vec<NodeId>,
    min_isr: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Absence")]
enum AbsenceForm {
    New,
    Lost,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "FeatureLevel")]
struct FeatureLevelForm(u16);

#[derive(Serialize, Deserialize)]
#[serde(remote = "LevelRange")]
struct LevelRangeForm {
    min: FeatureLevel,
    max: FeatureLevel,
}

/// An image as a snapshot holds it: without what can be derived.
#[derive(Serialize, Deserialize)]
struct ImageForm {
    version: u64,
    cluster_id: String,
    /// `None` is the first level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    level: Option<FeatureLevel>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    offers: BTreeMap<Uuid, LevelRange>,
    founders: BTreeSet<NodeId>,
    controllers: BTreeSet<NodeId>,
    brokers: BTreeMap<NodeId, Broker>,
    #[serde(default)]
    cluster_configs: Configs,
    #[serde(default)]
    broker_configs: BTreeMap<NodeId, Configs>,
    #[serde(default)]
    dismissed: BTreeSet<Uuid>,
    #[serde(default)]
    access: Arc<Access>,
    topics: Vec<Arc<Topic>>,
    /// Oldest first.
    deleted: Vec<Uuid>,
    next_producer_id: i64,
}

impl Serialize for Image {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let form = ImageForm {
            version: self.version,
            cluster_id: self.cluster_id.clone(),
            level: Some(self.level).filter(|level| *level != FeatureLevel::FIRST),
            offers: self.offers.clone(),
            founders: self.founders.clone(),
            controllers: self.controllers.clone(),
            brokers: self.brokers.clone(),
            cluster_configs: self.cluster_configs.clone(),
            broker_configs: self.broker_configs.clone(),
            dismissed: self.dismissed.clone(),
            access: self.access.clone(),
            topics: self.topics().cloned().collect(),
            deleted: self.deleted_oldest_first.iter().copied().collect(),
            next_producer_id: self.next_producer_id,
        };
        form.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Image {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Image, D::Error> {
        ImageForm::deserialize(deserializer).map(ImageForm::into_image)
    }
}

impl ImageForm {
    fn into_image(self) -> Image {
        let mut image = Image::default();
        for topic in self.topics {
            image.add_topic(topic);
        }
        for id in self.deleted {
            image.remember_deletion(id);
        }
        image.version = self.version;
        image.cluster_id = self.cluster_id;
        image.level = self.level.unwrap_or(FeatureLevel::FIRST);
        image.offers = self.offers;
        image.founders = self.founders;
        image.controllers = self.controllers;
        image.brokers = self.brokers;
        image.cluster_configs = self.cluster_configs;
        image.broker_configs = self.broker_configs;
        image.dismissed = self.dismissed;
        image.access = self.access;
        image.next_producer_id = self.next_producer_id;
        image
    }
}
