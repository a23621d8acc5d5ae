//! OffsetFetch.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{GroupId, TopicName};
use penstock_metadata::MAX_NAME_LENGTH;

use super::committed::Committed;
use super::store::Offsets;
use crate::group::groups::{Groups, Membership};
use crate::group::message::{Response, no_offset, text};

impl Groups {
    pub fn fetch_offsets(
        &self,
        request: &OffsetFetchRequestGroup,
        only_stable: bool,
    ) -> Result<Response, Code> {
        let id = request.group_id.as_str();
        if let Some(Membership::Consumer(group)) = self.membership(id) {
            let member_id = request.member_id.as_deref().unwrap_or_default();
            group.check_fetch(member_id, request.member_epoch)?;
        }
        let none = Offsets::default();
        let offsets = self.0.get(id).map_or(&none, |group| &group.offsets);
        let mut topics = offsets.fetch(request);
        if only_stable {
            offsets.withhold_pending(&mut topics, request.topics.is_none());
        }
        Ok(Response::FetchOffsets(
            OffsetFetchResponseGroup::default()
                .with_group_id(GroupId(text(id)))
                .with_topics(topics),
        ))
    }
}

impl Offsets {
    /// Has the client ask again for the offsets that a transaction may replace, and with
    /// `wants_all`, for those that it may add.
    fn withhold_pending(&self, topics: &mut Vec<OffsetFetchResponseTopics>, wants_all: bool) {
        let unstable = |index| no_offset(index).with_error_code(Code::UnstableOffsetCommit.code());
        // No topic has a longer name, and looking one up would copy it for each partition.
        for topic in topics
            .iter_mut()
            .filter(|it| it.name.len() <= MAX_NAME_LENGTH)
        {
            for one in &mut topic.partitions {
                if self.pending.has(&topic.name, one.partition_index) {
                    *one = unstable(one.partition_index);
                }
            }
        }
        for (name, index) in self.pending.0.keys().filter(|_| wants_all) {
            if self
                .stable
                .get(name)
                .is_some_and(|stored| stored.contains_key(index))
            {
                continue;
            }
            let at = topics.partition_point(|topic| topic.name.as_str() < &**name);
            if topics
                .get(at)
                .is_none_or(|topic| topic.name.as_str() != &**name)
            {
                let topic = OffsetFetchResponseTopics::default().with_name(TopicName(text(name)));
                topics.insert(at, topic);
            }
            topics[at].partitions.push(unstable(*index));
        }
    }

    /// Looks up the requested offsets. One that is asked for twice is sent once, since otherwise a
    /// small request could repeat its metadata many times.
    fn fetch(&self, request: &OffsetFetchRequestGroup) -> Vec<OffsetFetchResponseTopics> {
        let answer = |name: &str, partitions| {
            OffsetFetchResponseTopics::default()
                .with_name(TopicName(text(name)))
                .with_partitions(partitions)
        };
        let Some(topics) = &request.topics else {
            let all = self.stable.iter().map(|(name, partitions)| {
                let partitions = partitions.iter().map(|(&index, one)| fetched(index, one));
                answer(name, partitions.collect::<Vec<_>>())
            });
            return all.collect();
        };
        let mut sent = BTreeSet::new();
        let named = topics.iter().map(|topic| {
            let name = topic.name.as_str();
            let stored = self.stable.get(name);
            let partitions = topic.partition_indexes.iter().filter_map(|&index| {
                match stored.and_then(|stored| stored.get(&index)) {
                    Some(found) => sent.insert((name, index)).then(|| fetched(index, found)),
                    None => Some(no_offset(index)),
                }
            });
            answer(name, partitions.collect())
        });
        named.collect()
    }
}

fn fetched(index: i32, committed: &Committed) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(committed.offset)
        .with_committed_leader_epoch(committed.leader_epoch)
        .with_metadata(Some(text(&committed.metadata)))
}
