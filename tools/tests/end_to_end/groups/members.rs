//! Members of either protocol that send only what a test tells them to.

use bytes::Bytes;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, ConsumerProtocolSubscription,
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Encodable, StrBytes};
use penstock_client::Pending;
use uuid::Uuid;

use super::code;
use super::fixture::Fixture;
use crate::broker::wait_until;
use crate::driver::{Driver, FOR_EVER_MS, text};

pub fn subscription(topics: &[&str]) -> Bytes {
    let mut bytes = vec![0, 0];
    let topics = topics.iter().map(|topic| text(topic)).collect();
    ConsumerProtocolSubscription::default()
        .with_topics(topics)
        .encode(&mut bytes, 0)
        .unwrap();
    bytes.into()
}

pub fn protocol(name: &str, metadata: impl Into<Bytes>) -> JoinGroupRequestProtocol {
    JoinGroupRequestProtocol::default()
        .with_name(text(name))
        .with_metadata(metadata.into())
}

/// A member under the classic protocol, on a connection of its own.
pub struct Classic {
    pub driver: Driver,
    /// What it joins with, which holds its member id once it has one.
    pub request: JoinGroupRequest,
    pub generation: i32,
}

impl Classic {
    pub fn new(fixture: &Fixture) -> Classic {
        let request = JoinGroupRequest::default()
            .with_group_id(fixture.group.clone())
            .with_session_timeout_ms(FOR_EVER_MS)
            .with_rebalance_timeout_ms(FOR_EVER_MS)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol(
                "range",
                subscription(&[&fixture.topic.name]),
            )]);
        Classic {
            driver: fixture.connect(),
            request,
            generation: -1,
        }
    }

    pub fn instance(mut self, id: &str) -> Classic {
        self.request.group_instance_id = Some(text(id));
        self
    }

    /// Makes a stable group of this member alone, assigned `alone`.
    pub fn settled(mut self) -> Classic {
        self.join();
        let id = self.id();
        assert_eq!(self.sync(&[(&id, "alone")]), Ok("alone".into()));
        self
    }

    /// Brings `other` into the group that this member has to itself, and leaves it stable.
    pub fn admit(&mut self, fixture: &mut Fixture, other: &mut Classic) {
        let pending = other.start_join();
        fixture.wait_for("PreparingRebalance", 2);
        self.join();
        other.finish_join(pending);
        let shares = [(&self.id(), "first"), (&other.id(), "second")];
        assert_eq!(self.sync(&shares), Ok("first".into()));
        assert_eq!(other.sync(&[]), Ok("second".into()));
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    pub fn start_join(&mut self) -> Pending<JoinGroupRequest> {
        if self.id().is_empty() && self.request.group_instance_id.is_none() {
            let response = self.driver.call(9, &self.request);
            assert_eq!(response.error_code, code::MEMBER_ID_REQUIRED);
            self.request.member_id = response.member_id;
        }
        self.driver.client.send(9, &self.request).unwrap()
    }

    #[track_caller]
    pub fn finish_join(&mut self, pending: Pending<JoinGroupRequest>) -> JoinGroupResponse {
        let response = self.driver.client.receive(pending).unwrap();
        assert_eq!(response.error_code, 0);
        self.request.member_id = response.member_id.clone();
        self.generation = response.generation_id;
        response
    }

    #[track_caller]
    pub fn join(&mut self) -> JoinGroupResponse {
        let pending = self.start_join();
        self.finish_join(pending)
    }

    pub fn sync_request(&self, shares: &[(&StrBytes, &'static str)]) -> SyncGroupRequest {
        let shares = shares.iter().map(|&(id, share)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(id.clone())
                .with_assignment(share.into())
        });
        SyncGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(shares.collect())
    }

    pub fn sync(&mut self, shares: &[(&StrBytes, &'static str)]) -> Result<Bytes, i16> {
        let response = self.driver.call(4, &self.sync_request(shares));
        match response.error_code {
            0 => Ok(response.assignment),
            code => Err(code),
        }
    }

    pub fn heartbeat_request(&self) -> HeartbeatRequest {
        HeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id(self.generation)
    }

    pub fn heartbeat(&mut self) -> i16 {
        self.driver.call(4, &self.heartbeat_request()).error_code
    }

    pub fn commit(&self, fixture: &mut Fixture, partition: i32, offset: i64) -> i16 {
        let request = fixture
            .commit_request(&[(partition, offset)])
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone())
            .with_generation_id_or_member_epoch(self.generation);
        fixture.send_commit(9, &request)[0]
    }

    pub fn leave(&mut self) -> i16 {
        let member = MemberIdentity::default()
            .with_member_id(self.id())
            .with_group_instance_id(self.request.group_instance_id.clone());
        let request = LeaveGroupRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_members(vec![member]);
        let response = self.driver.call(5, &request);
        assert_eq!(response.error_code, 0);
        response.members[0].error_code
    }
}

/// A member under the broker-side protocol, subscribed to the fixture's topic.
#[derive(Clone)]
pub struct Modern {
    /// What it joins with.
    pub request: ConsumerGroupHeartbeatRequest,
    pub epoch: i32,
    /// What it was last told to own, in order.
    pub assigned: Vec<i32>,
}

impl Modern {
    pub fn new(fixture: &Fixture) -> Modern {
        let request = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(fixture.group.clone())
            .with_member_id(text(&Uuid::new_v4().to_string()))
            .with_rebalance_timeout_ms(FOR_EVER_MS)
            .with_subscribed_topic_names(Some(vec![fixture.topic.name.clone()]))
            .with_topic_partitions(Some(Vec::new()));
        Modern {
            request,
            epoch: 0,
            assigned: Vec::new(),
        }
    }

    pub fn instance(mut self, id: &str) -> Modern {
        self.request.instance_id = Some(text(id));
        self
    }

    /// Joins, and goes on until it owns so many partitions.
    #[track_caller]
    pub fn owning(mut self, fixture: &mut Fixture, count: usize) -> Modern {
        self.wait_for(fixture, count);
        assert_eq!(self.acknowledge(fixture), 0);
        self
    }

    pub fn id(&self) -> StrBytes {
        self.request.member_id.clone()
    }

    /// Joins at epoch 0, and otherwise says only what it owns, if that is given.
    pub fn send(
        &mut self,
        fixture: &mut Fixture,
        owned: Option<Vec<i32>>,
    ) -> ConsumerGroupHeartbeatResponse {
        let owned = owned.map(|owned| {
            vec![
                TopicPartitions::default()
                    .with_topic_id(fixture.topic.id)
                    .with_partitions(owned),
            ]
        });
        let brief = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.request.group_id.clone())
            .with_member_id(self.id())
            .with_instance_id(self.request.instance_id.clone())
            .with_member_epoch(self.epoch)
            .with_topic_partitions(owned);
        let response = fixture.driver.call(
            1,
            if self.epoch == 0 {
                &self.request
            } else {
                &brief
            },
        );
        if response.error_code == 0 {
            self.epoch = response.member_epoch;
        }
        if let Some(assignment) = &response.assignment {
            let topics = assignment.topic_partitions.iter();
            self.assigned = topics.flat_map(|topic| topic.partitions.clone()).collect();
            self.assigned.sort_unstable();
        }
        response
    }

    pub fn heartbeat(&mut self, fixture: &mut Fixture) -> i16 {
        self.send(fixture, None).error_code
    }

    pub fn acknowledge(&mut self, fixture: &mut Fixture) -> i16 {
        self.send(fixture, Some(self.assigned.clone())).error_code
    }

    /// Heartbeats, acknowledging nothing, until it is told to own so many partitions.
    #[track_caller]
    pub fn wait_for(&mut self, fixture: &mut Fixture, count: usize) {
        wait_until(&format!("an assignment of {count}"), || {
            assert_eq!(self.heartbeat(fixture), 0);
            self.assigned.len() == count
        });
    }

    pub fn at_epoch(&self, epoch: i32) -> Modern {
        Modern {
            epoch,
            ..self.clone()
        }
    }

    pub fn commit(&self, fixture: &mut Fixture, partition: i32, offset: i64) -> i16 {
        fixture.commit_as(&self.id(), self.epoch, partition, offset)
    }

    pub fn leave(&self, fixture: &mut Fixture) -> i16 {
        self.at_epoch(-1).heartbeat(fixture)
    }
}
