//! What one broker says of its cluster at one moment: the brokers, the partitions and the quorum.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::messages::DescribeQuorumRequest;
use kafka_protocol::messages::describe_quorum_request::{PartitionData, TopicData};
use penstock_client::{Connector, Partition, PartitionId, Route, Router, text};

use crate::error::Error;

/// Asks one broker, and no other in its place. Each question is asked once.
pub(super) struct Informant(Router);

pub(super) struct ClusterView {
    /// A broker that is fenced is not among them.
    pub(super) brokers: BTreeSet<i32>,
    pub(super) partitions: BTreeMap<PartitionId, Partition>,
}

pub(super) struct Quorum {
    pub(super) leader: i32,
    /// Each election raises it.
    pub(super) epoch: i32,
}

impl Informant {
    pub(super) fn new(address: &str, timeout: Duration) -> Informant {
        let connector = Connector::default().with_timeout(timeout);
        Informant(Router::new(address, connector).with_bootstrap_only())
    }

    pub(super) fn view(&mut self) -> Result<ClusterView, Error> {
        let topics = self.0.metadata(None)?.into_values().flatten();
        let partitions = topics.flat_map(|topic| topic.partitions);
        Ok(ClusterView {
            brokers: self.0.brokers().keys().copied().collect(),
            partitions: partitions.map(|it| (it.id.clone(), it)).collect(),
        })
    }

    /// Fails while the quorum has no leader.
    pub(super) fn quorum(&mut self) -> Result<Quorum, Error> {
        let topic = TopicData::default()
            .with_topic_name(text("__cluster_metadata"))
            .with_partitions(vec![PartitionData::default()]);
        let request = DescribeQuorumRequest::default().with_topics(vec![topic]);
        let topics = self.0.send(Route::Any, &request)?.topics;
        let mut answers = topics.iter().flat_map(|topic| &topic.partitions);
        match answers.next() {
            Some(answer) if answer.error_code == 0 && answer.leader_id.0 >= 0 => Ok(Quorum {
                leader: answer.leader_id.0,
                epoch: answer.leader_epoch,
            }),
            _ => Err(Error::Broker("the metadata quorum has no leader".into())),
        }
    }
}
