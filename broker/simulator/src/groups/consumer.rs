//! A member of the KIP-848 protocol. Each heartbeat has every field, and so gets the assignment.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use penstock_coordinator::group::{Request, Response};

use super::group::TOPIC_ID;
use super::member::{Member, REQUEST_TIMEOUT, topic_name};

/// Longer than the faults last, so that only a lapsed session takes partitions from a member.
const REBALANCE_TIMEOUT_MS: i32 = 30_000;

impl Member {
    pub(super) async fn consumer_turn(&mut self) {
        if self.id.is_empty() {
            self.id = format!("{}-{:08x}", self.number, self.cluster.rng().u32(..)).into();
        }
        let owned = TopicPartitions::default()
            .with_topic_id(TOPIC_ID)
            .with_partitions(self.assigned.iter().copied().collect());
        let owned = Vec::from_iter((!self.assigned.is_empty()).then_some(owned));
        let request = self
            .heartbeat(self.generation)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT_MS)
            .with_subscribed_topic_names(Some(vec![topic_name()]))
            .with_topic_partitions(Some(owned));
        if let Some(answer) = self
            .ask(1, Request::ConsumerHeartbeat(request), REQUEST_TIMEOUT)
            .await
            && let Response::ConsumerHeartbeat(response) = &answer.response
        {
            match self.error(response.error_code) {
                None => {
                    self.generation = response.member_epoch;
                    let assignment = response.assignment.as_ref().expect("it asked in full");
                    let topics = assignment.topic_partitions.iter();
                    self.hold(
                        topics.flat_map(|it| it.partitions.clone()).collect(),
                        &answer,
                    );
                }
                Some(Code::UnknownMemberId | Code::FencedMemberEpoch | Code::GroupIdNotFound) => {
                    self.start_over();
                }
                Some(_) => {}
            }
        }
    }

    pub(super) fn consumer_leave(&self) -> (i16, Request) {
        (1, Request::ConsumerHeartbeat(self.heartbeat(-1)))
    }

    fn heartbeat(&self, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_member_epoch(epoch)
    }
}
