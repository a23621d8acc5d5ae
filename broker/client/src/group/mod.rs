//! A blocking member of a consumer group, under the classic protocol with range assignment.
//!
//! It shares a group with any client that offers `range`, as leader or follower. It starts no
//! thread, so its owner calls [`Group::heartbeat`] well within the session timeout.
//!
//! From its first join until it leaves, every commit carries a member id and a generation, so a
//! member that the group has dropped can't overwrite its successor's offsets.

mod error;
mod range;

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    GroupId, HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    OffsetCommitRequest, OffsetCommitResponse, OffsetFetchRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::{Request, StrBytes};

pub use self::error::GroupError;
use self::error::check;
pub use self::range::decode_assignment;
use crate::connection::Connector;
use crate::router::{self, Routable, Route, Router, metadata_request, milliseconds, text};

/// Twice what a coordinator allows a commit by default.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// A join waits for the slowest member, and other clients allow themselves five minutes.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(310);

fn first_error(mut codes: impl Iterator<Item = i16>) -> i16 {
    codes.find(|code| *code != 0).unwrap_or(0)
}

/// A client of one consumer group. Before it joins, it can read and commit the group's offsets
/// without being a member.
///
/// Every call finds the coordinator as needed, and follows it when it moves.
#[derive(Debug)]
pub struct Group {
    id: GroupId,
    router: Router,
    session_timeout_ms: i32,
    member_id: StrBytes,
    generation: i32,
}

impl Group {
    /// Names the group `id` of the cluster at `bootstrap`, a comma-separated list of `HOST:PORT`.
    pub fn new(bootstrap: &str, id: &str) -> Group {
        let connector = Connector::default().with_timeout(ANSWER_TIMEOUT);
        Group::with_router(Router::new(bootstrap, connector), id)
    }

    /// Names the group `id` of the router's cluster. The router's timeout is the group's patience.
    pub fn with_router(router: Router, id: &str) -> Group {
        Group {
            id: text(id),
            router,
            session_timeout_ms: 45_000,
            member_id: StrBytes::default(),
            generation: -1,
        }
    }

    /// How long the group waits for this member's next heartbeat or join. The default is 45 s.
    pub fn with_session_timeout(mut self, timeout: Duration) -> Group {
        self.session_timeout_ms = milliseconds(timeout);
        self
    }

    /// How long a call goes on trying while there is no coordinator. The default is 60 s.
    pub fn with_patience(mut self, patience: Duration) -> Group {
        self.router = self.router.with_timeout(patience);
        self
    }

    /// How the connections to brokers are opened.
    pub fn with_connector(mut self, connector: Connector) -> Group {
        self.router = self.router.with_connector(connector);
        self
    }

    /// Joins or rejoins, waits out the rebalance, and gives this member's partitions by topic.
    ///
    /// A topic that doesn't exist is left out. New topics and partitions count from the next join.
    pub fn join(&mut self, topics: &[&str]) -> Result<BTreeMap<String, Vec<i32>>, GroupError> {
        loop {
            match self.join_once(topics) {
                Err(GroupError::Rejoin(ResponseError::UnknownMemberId)) => {
                    self.member_id = StrBytes::default()
                }
                Err(
                    GroupError::Rejoin(_) | GroupError::Refused(ResponseError::MemberIdRequired),
                ) => {}
                outcome => return outcome,
            }
        }
    }

    fn join_once(&mut self, topics: &[&str]) -> Result<BTreeMap<String, Vec<i32>>, GroupError> {
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(text("range"))
            .with_metadata(range::encode_subscription(topics)?);
        let request = JoinGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.clone())
            .with_session_timeout_ms(self.session_timeout_ms)
            .with_rebalance_timeout_ms(self.session_timeout_ms)
            .with_protocol_type(text("consumer"))
            .with_protocols(vec![protocol]);
        let joined = self.call(&request, |r| r.error_code)?;
        if joined.error_code == ResponseError::MemberIdRequired.code() {
            self.member_id = joined.member_id.clone();
        }
        check(joined.error_code)?;
        self.member_id = joined.member_id.clone();
        self.generation = joined.generation_id;

        let request = SyncGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.clone())
            .with_generation_id(self.generation)
            .with_assignments(self.assign(&joined)?);
        let synced = self.call(&request, |r| r.error_code)?;
        check(synced.error_code)?;
        decode_assignment(&synced.assignment).ok_or(GroupError::MalformedAssignment)
    }

    /// Every member's assignment if this member is the group's leader, and otherwise none.
    fn assign(
        &mut self,
        joined: &JoinGroupResponse,
    ) -> Result<Vec<SyncGroupRequestAssignment>, GroupError> {
        if joined.leader != joined.member_id {
            return Ok(Vec::new());
        }
        let subscribers = range::subscribers(&joined.members);
        let request = metadata_request(Some(&Vec::from_iter(subscribers.keys().cloned())));
        let found = self.call(&request, |_| 0)?.topics;
        let sizes = found
            .iter()
            .filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic.partitions.len())));
        range::assign(&joined.members, &subscribers, sizes)
    }

    /// Keeps the membership alive. [`GroupError::Rejoin`] announces a rebalance.
    pub fn heartbeat(&mut self) -> Result<(), GroupError> {
        let request = HeartbeatRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.clone())
            .with_generation_id(self.generation);
        check(self.call(&request, |r| r.error_code)?.error_code)
    }

    /// Stores, for each topic and partition, the offset of the next record to read.
    ///
    /// When one partition is refused, the others may still have been stored.
    pub fn commit(&mut self, offsets: &[(&str, i32, i64)]) -> Result<(), GroupError> {
        let topics = offsets.chunk_by(|a, b| a.0 == b.0).map(|run| {
            let partitions = run.iter().map(|&(_, partition, offset)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(partition)
                    .with_committed_offset(offset)
            });
            OffsetCommitRequestTopic::default()
                .with_name(text(run[0].0))
                .with_partitions(partitions.collect())
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(topics.collect());
        let code = |response: &OffsetCommitResponse| {
            let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
            first_error(partitions.map(|partition| partition.error_code))
        };
        check(code(&self.call(&request, code)?))
    }

    /// Every offset that the group has committed, by topic and partition.
    pub fn committed(&mut self) -> Result<BTreeMap<(String, i32), i64>, GroupError> {
        let request = OffsetFetchRequest::default()
            .with_group_id(self.id.clone())
            .with_topics(None);
        let response = self.call(&request, |r| r.error_code)?;
        check(response.error_code)?;
        let mut offsets = BTreeMap::new();
        for topic in &response.topics {
            for partition in &topic.partitions {
                check(partition.error_code)?;
                offsets.insert(
                    (topic.name.to_string(), partition.partition_index),
                    partition.committed_offset,
                );
            }
        }
        Ok(offsets)
    }

    /// Leaves the group, so that its partitions are reassigned now. If a member is merely dropped,
    /// that waits for its session timeout.
    pub fn leave(mut self) -> Result<(), GroupError> {
        let request = LeaveGroupRequest::default()
            .with_group_id(self.id.clone())
            .with_member_id(self.member_id.clone());
        match check(self.call(&request, |r| r.error_code)?.error_code) {
            Err(GroupError::Rejoin(_)) => Ok(()),
            outcome => outcome,
        }
    }

    /// Sends `request` to the coordinator, until the error code that `code` reads from the response
    /// is not a retriable one.
    fn call<R: Routable>(
        &mut self,
        request: &R,
        code: impl Fn(&R::Response) -> i16,
    ) -> Result<R::Response, GroupError> {
        let wait = match [JoinGroupRequest::KEY, SyncGroupRequest::KEY].contains(&R::KEY) {
            true => REBALANCE_TIMEOUT,
            false => ANSWER_TIMEOUT,
        };
        let attempt = |router: &mut Router| {
            let response = router.send_waiting(Route::Group(&self.id), request, wait)?;
            match router::check(code(&response), None) {
                // A coordinator isn't the wrong broker for a partition, so the partition is wrong.
                Err(error) if error.is(ResponseError::UnknownTopicOrPartition) => Ok(response),
                Err(error) if error.is_retriable() => Err(error),
                _ => Ok(response),
            }
        };
        // The patience counts from the first failure, since a sound join may take longer than it.
        match self.router.retry_for(Duration::ZERO, attempt) {
            Err(error) if error.is_retriable() && !self.router.timeout().is_zero() => {
                Ok(self.router.retry(attempt)?)
            }
            outcome => Ok(outcome?),
        }
    }
}
