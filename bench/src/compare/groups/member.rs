//! A member of a consumer group on a lone broker, under either protocol.
//!
//! It joins and commits as a consumer does, on a connection of its own, but reads no records:
//! hundreds of whole consumers would leave the broker no CPU to be measured on.

use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, OffsetCommitRequest};
use kafka_protocol::protocol::StrBytes;
use penstock_client::{Client, Group, GroupError, check, text};

use crate::error::Error;

const REBALANCE_TIMEOUT_MS: i32 = 45_000;
const JOINING_EPOCH: i32 = 0;
const LEAVING_EPOCH: i32 = -1;

/// The values of a consumer's `group.protocol`.
#[derive(Clone, Copy)]
pub(super) enum Protocol {
    Classic,
    Consumer,
}

pub(super) struct Member {
    session: Session,
    partitions: Vec<i32>,
    /// How many commits were acknowledged. Each has its number as every partition's offset.
    commits: i64,
}

enum Session {
    Classic { group: Box<Group>, has_joined: bool },
    Consumer(Box<ConsumerSession>),
}

struct ConsumerSession {
    /// The lone broker is the coordinator.
    client: Client,
    group: StrBytes,
    id: StrBytes,
    epoch: i32,
    /// An assignment that the next heartbeat acknowledges.
    unacknowledged: Option<Vec<TopicPartitions>>,
}

impl Member {
    /// Connects to the coordinator, without joining.
    pub(super) fn connect(protocol: Protocol, broker: &str, group: &str) -> Result<Member, Error> {
        let session = match protocol {
            Protocol::Classic => {
                let mut group = Box::new(Group::new(broker, group));
                group.committed().map_err(failed)?;
                let has_joined = false;
                Session::Classic { group, has_joined }
            }
            Protocol::Consumer => Session::Consumer(Box::new(ConsumerSession {
                client: Client::connect(broker)?,
                group: text(group),
                id: text(&uuid::Uuid::new_v4().to_string()),
                epoch: JOINING_EPOCH,
                unacknowledged: None,
            })),
        };
        Ok(Member {
            session,
            partitions: Vec::new(),
            commits: 0,
        })
    }

    pub(super) fn partitions(&self) -> &[i32] {
        &self.partitions
    }

    /// Classic members need none to be compared: all give up their partitions before a generation
    /// begins, so those that own any are of the same one.
    pub(super) fn epoch(&self) -> i32 {
        match &self.session {
            Session::Classic { .. } => 0,
            Session::Consumer(session) => session.epoch,
        }
    }

    /// Joins or heartbeats. Says whether the answer needs another poll at once, to join again or to
    /// acknowledge an assignment.
    pub(super) fn poll(&mut self, topic: &str) -> Result<bool, Error> {
        let assigned = match &mut self.session {
            Session::Classic { group, has_joined } if !*has_joined => {
                let mut assigned = group.join(&[topic]).map_err(failed)?;
                self.partitions = assigned.remove(topic).unwrap_or_default();
                *has_joined = true;
                return Ok(false);
            }
            Session::Classic { group, has_joined } => match group.heartbeat() {
                Err(GroupError::Rejoin(_)) => {
                    *has_joined = false;
                    Some(Vec::new())
                }
                outcome => outcome.map(|()| None).map_err(failed)?,
            },
            Session::Consumer(session) => session.heartbeat(topic)?,
        };
        let is_rebalancing = assigned.is_some();
        if let Some(assigned) = assigned {
            self.partitions = assigned;
        }
        Ok(is_rebalancing)
    }

    /// Commits all of its partitions in one request.
    pub(super) fn commit(&mut self, topic: &str) -> Result<(), Error> {
        let offset = self.commits + 1;
        match &mut self.session {
            Session::Classic { group, .. } => {
                let offsets = self.partitions.iter().map(|&index| (topic, index, offset));
                group.commit(&Vec::from_iter(offsets)).map_err(failed)?;
            }
            Session::Consumer(session) => session.commit(topic, &self.partitions, offset)?,
        }
        self.commits = offset;
        Ok(())
    }

    /// Each of its partitions, with the last offset that was acknowledged.
    pub(super) fn committed(&self) -> impl Iterator<Item = (i32, i64)> {
        self.partitions.iter().map(|&index| (index, self.commits))
    }

    pub(super) fn leave(self) -> Result<(), Error> {
        match self.session {
            Session::Classic { group, .. } => group.leave().map_err(failed),
            Session::Consumer(mut session) => {
                let request = session.heartbeat_request().with_member_epoch(LEAVING_EPOCH);
                Ok(check(session.client.call(1, &request)?.error_code, None)?)
            }
        }
    }
}

impl ConsumerSession {
    fn heartbeat_request(&self) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group.clone().into())
            .with_member_id(self.id.clone())
            .with_member_epoch(self.epoch)
    }

    /// Gives the assignment, if the answer has one.
    fn heartbeat(&mut self, topic: &str) -> Result<Option<Vec<i32>>, Error> {
        let request = match self.epoch {
            JOINING_EPOCH => (self.heartbeat_request())
                .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
                .with_subscribed_topic_names(Some(vec![text(topic)]))
                .with_topic_partitions(Some(Vec::new())),
            _ => (self.heartbeat_request()).with_topic_partitions(self.unacknowledged.take()),
        };
        let response = self.client.call(1, &request)?;
        check(response.error_code, response.error_message.as_ref())?;
        self.epoch = response.member_epoch;
        let Some(assignment) = response.assignment else {
            return Ok(None);
        };
        let mut partitions = Vec::new();
        let mut owned = Vec::new();
        for topic in assignment.topic_partitions {
            partitions.extend(&topic.partitions);
            let of_topic = TopicPartitions::default().with_topic_id(topic.topic_id);
            owned.push(of_topic.with_partitions(topic.partitions));
        }
        self.unacknowledged = Some(owned);
        Ok(Some(partitions))
    }

    fn commit(&mut self, topic: &str, partitions: &[i32], offset: i64) -> Result<(), Error> {
        let partitions = partitions.iter().map(|&index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(text(topic))
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone().into())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.epoch)
            .with_topics(vec![topic]);
        let topics = self.client.call(9, &request)?.topics;
        let mut answers = topics.iter().flat_map(|topic| &topic.partitions);
        Ok(answers.try_for_each(|answer| check(answer.error_code, None))?)
    }
}

pub(super) fn failed(error: GroupError) -> Error {
    Error::Broker(format!("a member of the group failed: {error}"))
}
