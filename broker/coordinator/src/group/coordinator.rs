//! The coordinator's entry points: each finds the groups that it concerns, and keeps their
//! deadlines in order.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::hash::{Hash, Hasher};
use std::time::Duration;

use kafka_protocol::ResponseError as Code;
use penstock_config::GroupSettings;
use penstock_engine::LeaderEpoch;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rustc_hash::FxHasher;

use super::groups::{Group, Groups};
use super::message::{Client, ClientRequest, ReplyTo, Request, Response};
use super::name::Name;
use super::record::{Key, OFFSETS_TOPIC};
use super::step::{Output, Step};
use crate::state_machine::StateMachine;
use crate::state_machine::output::Token;
use crate::state_machine::record::{RecordError, Stored};
use crate::state_machine::timers::Timers;

/// The groups of one partition of the offsets topic.
pub struct Coordinator {
    settings: GroupSettings,
    random: StdRng,
    pub(super) groups: Groups,
    /// Each group's earliest deadline.
    timers: Timers<Name>,
    seen: Option<SeenTopics>,
    /// By producer id: the groups that its open transaction has committed offsets for.
    groups_by_producer: BTreeMap<i64, BTreeSet<Name>>,
}

/// The image that every group has seen.
struct SeenTopics {
    version: u64,
    /// A hash of each topic's id and number of partitions.
    hash: u64,
}

impl StateMachine for Coordinator {
    const TOPIC: &str = OFFSETS_TOPIC;

    type Settings = GroupSettings;
    type Request = ClientRequest;
    type Response = Response;
    type Effect = Infallible;

    /// Member ids come from `seed`.
    fn create(settings: GroupSettings, _: LeaderEpoch, seed: u64) -> Coordinator {
        Coordinator::new(settings, seed)
    }

    fn write_timeout(settings: &GroupSettings) -> Duration {
        settings.commit_timeout
    }

    fn failure(received: &ClientRequest, code: i16) -> Response {
        received.request.failure(received.version, code)
    }

    fn restore(&mut self, stored: Stored<'_>) -> Result<(), RecordError> {
        match stored {
            Stored::Record {
                key,
                value: Some(value),
                producer_id: Some(producer_id),
            } => {
                let id = self.groups.replay_pending(producer_id, key, value)?;
                self.add_to_transaction(producer_id, id);
            }
            Stored::Record { key, value, .. } => self.replay(key, value)?,
            Stored::Marker {
                producer_id,
                commit,
            } => self.end_transaction(producer_id, commit),
        }
        Ok(())
    }

    fn start(&mut self, output: &mut Output) {
        self.each_group(output, Group::start);
        self.topics_changed(output);
    }

    fn deadline(&self) -> Option<Duration> {
        self.timers.next()
    }

    fn tick(&mut self, output: &mut Output) {
        while let Some(id) = self.timers.pop(output.now) {
            self.with_group(&id, output, Groups::tick);
        }
    }

    /// Writes a tombstone for an offset that can't exist, since its topic's name is empty.
    fn write_barrier(&mut self, output: &mut Output) {
        self.with_group("", output, |_, step| step.write(Key::Offset("", 0), None));
    }

    /// Visits the groups only if a topic was created, deleted or given more partitions.
    fn topics_changed(&mut self, output: &mut Output) {
        let before = self.seen.take();
        if self.groups.0.is_empty() {
            return;
        }
        let mut hasher = FxHasher::default();
        for topic in output.image.topics() {
            (topic.id, topic.partitions.len()).hash(&mut hasher);
        }
        self.seen = Some(SeenTopics {
            version: output.image.version,
            hash: hasher.finish(),
        });
        if before.is_none_or(|before| before.hash != hasher.finish()) {
            self.each_group(output, Group::topics_changed);
        }
    }

    fn handle(&mut self, token: Token, received: ClientRequest, output: &mut Output) {
        let ClientRequest {
            client,
            version,
            request,
        } = received;
        if let Request::Mark(producer, marker) = request {
            self.end_transaction(producer.id, marker.commit);
            output.marker = Some((producer, marker));
            return output.replies.push((token, request.success(version)));
        }
        output.needs_barrier =
            matches!(request, Request::FetchOffsets(_) | Request::FetchStable(_));
        // A request may use a topic that is deleted again before `topics_changed` is next called.
        // The hash would then look unchanged, so forget it.
        self.seen
            .take_if(|seen| seen.version != output.image.version);
        let id = request.group_id().unwrap_or_default();
        self.with_group(id, output, |groups, step| {
            if let Err(code) = serve(groups, ReplyTo { token, version }, &client, &request, step) {
                step.reply(token, request.failure(version, code.code()));
            }
        });
        if let Some(producer) = output.producer {
            self.add_to_transaction(producer.id, id);
        }
    }
}

impl Coordinator {
    pub(super) fn new(settings: GroupSettings, seed: u64) -> Coordinator {
        Coordinator {
            settings,
            random: StdRng::seed_from_u64(seed),
            groups: Groups::default(),
            timers: Timers::default(),
            seen: None,
            groups_by_producer: BTreeMap::new(),
        }
    }

    /// Applies a stored record that is in no transaction.
    pub(super) fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        self.groups.replay(key, value)
    }

    fn add_to_transaction(&mut self, producer_id: i64, group_id: &str) {
        let groups = self.groups_by_producer.entry(producer_id).or_default();
        groups.insert(group_id.into());
    }

    fn end_transaction(&mut self, producer_id: i64, commit: bool) {
        for id in self
            .groups_by_producer
            .remove(&producer_id)
            .unwrap_or_default()
        {
            if let Some(group) = self.groups.0.get_mut(&id) {
                group.offsets.end_transaction(producer_id, commit);
            }
        }
    }

    fn with_group(
        &mut self,
        id: &str,
        output: &mut Output,
        act: impl FnOnce(&mut Groups, &mut Step),
    ) {
        let mut step = Step {
            group_id: id,
            settings: &self.settings,
            random: &mut self.random,
            output,
        };
        act(&mut self.groups, &mut step);
        match self.groups.0.get_key_value(id) {
            Some((id, group)) => {
                group.assert_invariants();
                self.timers.set(id.clone(), group.deadline());
            }
            None => self.timers.clear(id),
        }
    }

    fn each_group(&mut self, output: &mut Output, act: fn(&mut Group, &mut Step)) {
        for (id, group) in &mut self.groups.0 {
            let mut step = Step {
                group_id: id,
                settings: &self.settings,
                random: &mut self.random,
                output,
            };
            act(group, &mut step);
            group.assert_invariants();
            self.timers.set(id.clone(), group.deadline());
        }
    }
}

/// Answers or parks a request. An error means that the whole request fails.
fn serve(
    groups: &mut Groups,
    reply_to: ReplyTo,
    client: &Client,
    request: &Request,
    step: &mut Step,
) -> Result<(), Code> {
    use Request::*;
    let ReplyTo { token, version } = reply_to;
    let id = step.group_id;
    let response = match request {
        Sync(sync)
            if version >= 5 && (sync.protocol_type.is_none() || sync.protocol_name.is_none()) =>
        {
            return Err(Code::InconsistentGroupProtocol);
        }
        // Old consumers commit under the empty group id, so the other requests accept it.
        Join(_) | Sync(_) | Heartbeat(_) | Leave(_) | DeleteOffsets(_) | DescribeConsumer(_)
            if id.is_empty() =>
        {
            return Err(Code::InvalidGroupId);
        }
        Join(join) => return groups.join(reply_to, client, join, step),
        Sync(sync) => return groups.classic(id)?.sync(token, sync, step),
        Heartbeat(heartbeat) => {
            groups.classic(id)?.heartbeat(heartbeat, step)?;
            request.success(version)
        }
        Leave(leave) => groups.leave(leave, version, step)?,
        ConsumerHeartbeat(beat) => groups.consumer_heartbeat(beat, version, client, step),
        Commit(commit) => groups.commit(commit, version, None, step),
        CommitInTransaction(commit, producer) => {
            groups.commit(commit, version, Some(*producer), step)
        }
        DeleteOffsets(delete) => groups.delete_offsets(delete, step)?,
        FetchOffsets(fetch) => groups.fetch_offsets(fetch, false)?,
        FetchStable(fetch) => groups.fetch_offsets(fetch, true)?,
        Describe(_) => groups.describe(id, version),
        DescribeConsumer(_) => groups.describe_consumers(step),
        Delete(_) => {
            groups.delete(step)?;
            request.success(version)
        }
        List(list) => groups.list(list),
        Mark(..) => unreachable!("a marker is for no one group"),
    };
    step.reply(token, response);
    Ok(())
}
