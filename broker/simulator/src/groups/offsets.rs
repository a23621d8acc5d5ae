//! A member's offset fetches and commits, each of which goes into the group's history.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use penstock_check::{Commit, CommitOutcome};
use penstock_coordinator::group::{Request, Response};

use super::group::{LastCommit, PARTITIONS, Protocol};
use super::member::{Answer, Member, REQUEST_TIMEOUT, topic_name};

impl Member {
    /// Fetches the group's offsets. Returns whether that succeeded.
    pub async fn fetch(&mut self, as_member: bool) -> bool {
        let topic = OffsetFetchRequestTopics::default()
            .with_name(topic_name())
            .with_partition_indexes(PARTITIONS.into());
        let mut request = OffsetFetchRequestGroup::default()
            .with_group_id(self.group_id())
            .with_topics(Some(vec![topic]));
        if as_member && self.group.protocol == Protocol::Consumer {
            request.member_id = Some(self.id.clone());
            request.member_epoch = self.generation;
        }
        let answer = self
            .ask(9, Request::FetchOffsets(request), REQUEST_TIMEOUT)
            .await;
        let Some(Answer {
            response: Response::FetchOffsets(response),
            sent,
            ..
        }) = answer
        else {
            return false;
        };
        if self.error(response.error_code).is_some() {
            return false;
        }
        self.cluster.count("offset fetches", 1);
        for fetched in &response.topics[0].partitions {
            let offset = Some(fetched.committed_offset).filter(|offset| *offset != -1);
            self.group
                .history
                .borrow_mut()
                .fetched(fetched.partition_index, sent, offset);
        }
        true
    }

    pub async fn commit(&mut self) {
        if self.started.is_empty() {
            return;
        }
        self.group.last_offset.update(|offset| offset + 1);
        let offset = self.group.last_offset.get();
        let sent = self.cluster.now();
        let partitions = self.started.iter().map(|&index| {
            OffsetCommitRequestPartition::default()
                .with_partition_index(index)
                .with_committed_offset(offset)
        });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(topic_name())
            .with_partitions(partitions.collect());
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group_id())
            .with_member_id(self.id.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_topics(vec![topic]);
        let answer = self.ask(9, Request::Commit(request), REQUEST_TIMEOUT).await;
        let error = match answer.map(|answer| answer.response) {
            Some(Response::Commit(it)) => self.error(it.topics[0].partitions[0].error_code),
            _ => Some(Code::RequestTimedOut),
        };
        let (what, outcome) = match error {
            None => (
                "commits acknowledged",
                CommitOutcome::Acknowledged(self.cluster.now()),
            ),
            Some(Code::UnknownMemberId | Code::IllegalGeneration | Code::StaleMemberEpoch) => {
                ("commits fenced", CommitOutcome::Refused)
            }
            Some(Code::RequestTimedOut | Code::NotCoordinator) => {
                ("commits of unknown outcome", CommitOutcome::Unknown)
            }
            Some(_) => ("commits put off", CommitOutcome::Refused),
        };
        self.cluster.count(what, 1);
        let member = self.number;
        let generation = self.generation;
        let commit = Commit {
            member,
            generation,
            offset,
            sent,
            outcome,
        };
        self.cluster
            .trace(format_args!("partitions {:?}: {commit:?}", self.started));
        for &index in &self.started {
            self.group.history.borrow_mut().committed(index, commit);
            if error.is_none() {
                self.group
                    .last_commits
                    .borrow_mut()
                    .insert(index, LastCommit { member, sent });
            }
        }
    }
}
