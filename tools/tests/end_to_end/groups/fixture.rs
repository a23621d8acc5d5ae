//! A broker, a topic and a group that no one has used, with the requests that outsiders send.

use kafka_protocol::messages::consumer_group_describe_response::DescribedGroup as ConsumerGroup;
use kafka_protocol::messages::describe_groups_response::DescribedGroup;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest,
    FindCoordinatorRequest, GroupId, ListGroupsRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use uuid::Uuid;

use crate::broker::{Broker, wait_until};
use crate::driver::{Driver, Topic, text};

pub const MAX_SIZE: usize = 5;
pub const SETTINGS: [&str; 8] = [
    "group.initial.rebalance.delay.ms=0",
    "group.min.session.timeout.ms=500",
    "group.max.size=5",
    "group.consumer.heartbeat.interval.ms=100",
    "group.consumer.min.heartbeat.interval.ms=100",
    "group.consumer.min.session.timeout.ms=500",
    "group.consumer.max.size=5",
    "offsets.topic.num.partitions=4",
];
pub const SHORT_SESSION: &str = "group.consumer.session.timeout.ms=3000";

pub struct Fixture {
    pub driver: Driver,
    pub topic: Topic,
    pub group: GroupId,
    pub broker: Option<Broker>,
}

pub fn new_group() -> GroupId {
    GroupId(text(&format!("group-{}", Uuid::new_v4().simple())))
}

impl Fixture {
    pub fn new(partitions: i32) -> Fixture {
        Fixture::with(partitions, &[])
    }

    /// A broker named by `PENSTOCK_TEST_BOOTSTRAP` must have these settings already.
    pub fn with(partitions: i32, settings: &[&str]) -> Fixture {
        match std::env::var("PENSTOCK_TEST_BOOTSTRAP") {
            Ok(address) => Fixture::at(&address, partitions),
            Err(_) => Fixture::on_penstock(partitions, settings),
        }
    }

    pub fn on_penstock(partitions: i32, settings: &[&str]) -> Fixture {
        let broker = Broker::start(&[&SETTINGS, settings].concat());
        let fixture = Fixture::at(&broker.address(), partitions);
        Fixture {
            broker: Some(broker),
            ..fixture
        }
    }

    fn at(address: &str, partitions: i32) -> Fixture {
        let mut driver = Driver::connect(address);
        let topic = driver.create(partitions, &[]);
        let mut fixture = Fixture {
            driver,
            topic,
            group: new_group(),
            broker: None,
        };
        fixture.wait_for_coordinator();
        fixture
    }

    /// Moves on to another unused group, and gives the one before.
    pub fn next_group(&mut self) -> GroupId {
        let before = std::mem::replace(&mut self.group, new_group());
        self.wait_for_coordinator();
        before
    }

    pub fn wait_for_coordinator(&mut self) {
        let find = FindCoordinatorRequest::default().with_key(self.group.0.clone());
        wait_until("the coordinator to load", || {
            self.driver.call(3, &find).error_code == 0
                && self.describe().error_code == 0
                && self
                    .driver
                    .call(0, &ListGroupsRequest::default())
                    .error_code
                    == 0
        });
    }

    /// Has `stop` end the broker, and starts it again with these settings changed.
    pub fn restart(&mut self, changes: &[&str], stop: impl FnOnce(&mut Broker)) {
        let broker = self.broker.as_mut().unwrap();
        stop(broker);
        broker.restart(changes);
        self.driver = self.connect();
        self.wait_for_coordinator();
    }

    pub fn connect(&self) -> Driver {
        Driver::connect(&self.driver.address)
    }

    pub fn describe(&mut self) -> DescribedGroup {
        let request = DescribeGroupsRequest::default().with_groups(vec![self.group.clone()]);
        self.driver.call(5, &request).groups.remove(0)
    }

    pub fn describe_consumers(&mut self) -> ConsumerGroup {
        let request =
            ConsumerGroupDescribeRequest::default().with_group_ids(vec![self.group.clone()]);
        self.driver.call(1, &request).groups.remove(0)
    }

    /// Waits until a classic group is in this state with so many members.
    #[track_caller]
    pub fn wait_for(&mut self, state: &str, members: usize) {
        wait_until(&format!("{state} with {members} members"), || {
            let group = self.describe();
            group.group_state == *state && group.members.len() == members
        });
    }

    pub fn delete_group(&mut self) -> i16 {
        let request = DeleteGroupsRequest::default().with_groups_names(vec![self.group.clone()]);
        self.driver.call(2, &request).results[0].error_code
    }

    /// A commit from outside the group.
    pub fn commit_request(&self, offsets: &[(i32, i64)]) -> OffsetCommitRequest {
        let partitions = offsets.iter().map(|&(partition, offset)| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(partition)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.name.clone())
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(vec![topic])
    }

    /// The error codes in order of partition.
    pub fn send_commit(&mut self, version: i16, request: &OffsetCommitRequest) -> Vec<i16> {
        let topics = self.driver.call(version, request).topics;
        let mut partitions = Vec::from_iter(topics.into_iter().flat_map(|topic| topic.partitions));
        partitions.sort_by_key(|partition| partition.partition_index);
        Vec::from_iter(partitions.iter().map(|partition| partition.error_code))
    }

    pub fn commit(&mut self, partition: i32, offset: i64) -> i16 {
        self.commit_as("", -1, partition, offset)
    }

    pub fn commit_as(&mut self, member: &str, generation: i32, partition: i32, offset: i64) -> i16 {
        let request = self
            .commit_request(&[(partition, offset)])
            .with_member_id(text(member))
            .with_generation_id_or_member_epoch(generation);
        self.send_commit(9, &request)[0]
    }

    /// Every partition and offset that the group has committed, in order.
    #[track_caller]
    pub fn committed(&mut self) -> Vec<(i32, i64)> {
        self.committed_as(None, -1).unwrap()
    }

    pub fn committed_as(
        &mut self,
        member: Option<&str>,
        epoch: i32,
    ) -> Result<Vec<(i32, i64)>, i16> {
        let group = OffsetFetchRequestGroup::default()
            .with_group_id(self.group.clone())
            .with_member_id(member.map(text))
            .with_member_epoch(epoch)
            .with_topics(None);
        let request = OffsetFetchRequest::default().with_groups(vec![group]);
        let group = self.driver.call(9, &request).groups.remove(0);
        if group.error_code != 0 {
            return Err(group.error_code);
        }
        let partitions = group.topics.iter().flat_map(|topic| &topic.partitions);
        let mut offsets =
            Vec::from_iter(partitions.map(|p| (p.partition_index, p.committed_offset)));
        offsets.sort_unstable();
        Ok(offsets)
    }
}
