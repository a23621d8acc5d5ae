//! Every reason to refuse a ConsumerGroupHeartbeat. Nothing here changes a group.

use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::ConsumerGroupHeartbeatRequest as Heartbeat;
use kafka_protocol::protocol::StrBytes;
use penstock_config::GroupSettings;
use penstock_metadata::{MAX_NAME_LENGTH, PartitionId};

use super::member::{Current, LEAVE_EPOCH, Profile, STATIC_LEAVE_EPOCH};
use super::state::ConsumerGroup;
use super::subscriptions::matching;
use crate::group::message::{Client, shorten};
use crate::group::name::{MAX_NAME_BYTES, Name};
use crate::group::step::Step;

/// The most distinct regular expressions in a group. Each is run over every topic's name
/// whenever topics change.
const MAX_PATTERNS: usize = 100;

#[derive(Debug)]
pub(in crate::group) struct Refusal(pub Code, pub String);

fn invalid<T>(reason: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(Code::InvalidRequest, reason.into()))
}

/// A heartbeat that will be acted on, copied out of its request.
pub(in crate::group) struct Admission {
    pub(super) id: Name,
    pub(super) epoch: i32,
    /// The static member that has left temporarily, and whose place the sender takes.
    pub(super) replaces: Option<Name>,
    pub(super) profile: Profile,
    /// The topics of a pattern that the group doesn't have yet.
    pub(super) matches: Option<BTreeSet<Name>>,
    /// The partitions that the member says it owns, if the heartbeat lists them.
    pub(super) owned: Option<BTreeSet<PartitionId>>,
    /// Whether the heartbeat has every field, as a client sends after an error.
    pub(super) is_full: bool,
}

/// The checks that need no group.
pub(in crate::group) fn check_request(
    request: &Heartbeat,
    version: i16,
    settings: &GroupSettings,
) -> Result<(), Refusal> {
    let epoch = request.member_epoch;
    let member_id = Some(&request.member_id);
    let is_named = version >= 1 || epoch != 0 || !request.member_id.is_empty();
    for (field, value) in [
        ("MemberId", member_id.filter(|_| is_named)),
        ("GroupId", Some(&request.group_id.0)),
        ("InstanceId", request.instance_id.as_ref()),
        ("RackId", request.rack_id.as_ref()),
    ] {
        if value.is_some_and(|value| value.trim().is_empty()) {
            return invalid(format!("{field} can't be empty."));
        } else if value.is_some_and(|value| value.len() > MAX_NAME_BYTES) {
            return invalid(format!("{field} is longer than {MAX_NAME_BYTES} bytes."));
        }
    }
    let topics = &request.subscribed_topic_names;
    let owned = &request.topic_partitions;
    match epoch {
        0 if request.rebalance_timeout_ms == -1 => {
            return invalid("RebalanceTimeoutMs must be provided in first request.");
        }
        0 if owned.as_ref().is_none_or(|owned| !owned.is_empty()) => {
            return invalid("TopicPartitions must be empty when (re-)joining.");
        }
        0 if topics.is_none() && request.subscribed_topic_regex.is_none() => {
            return invalid(
                "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when \
                 (re-)joining.",
            );
        }
        STATIC_LEAVE_EPOCH if request.instance_id.is_none() => {
            return invalid("InstanceId can't be null.");
        }
        ..STATIC_LEAVE_EPOCH => return invalid("MemberEpoch is invalid."),
        _ => {}
    }
    if (topics.iter().flatten()).any(|topic| topic.len() > MAX_NAME_LENGTH) {
        return invalid(format!(
            "A subscribed topic's name is longer than {MAX_NAME_LENGTH} bytes."
        ));
    }
    let offered = || settings.consumer_assignors.iter().map(|one| one.name());
    match request.server_assignor.as_deref() {
        Some(name) if offered().all(|offered| offered != name) => {
            let name = shorten(name);
            let offered = offered().collect::<Vec<_>>().join(", ");
            let reason =
                format!("ServerAssignor {name} is not supported. Supported assignors: {offered}.");
            Err(Refusal(Code::UnsupportedAssignor, reason))
        }
        _ => Ok(()),
    }
}

impl ConsumerGroup {
    /// Checks a request that has passed [`check_request`] against the group.
    pub fn admit(
        &self,
        request: &Heartbeat,
        client: &Client,
        step: &mut Step,
    ) -> Result<Admission, Refusal> {
        let id: Name = match request.member_id.as_str() {
            "" => URL_SAFE_NO_PAD.encode(step.uuid()).into(),
            id => id.into(),
        };
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|one| {
                let topic = one.topic_id;
                (one.partitions.iter()).map(move |&index| PartitionId { topic, index })
            });
            partitions.collect()
        });
        let epoch = request.member_epoch;
        let instance = request.instance_id.as_deref();
        let mut replaces = None;
        if epoch == 0 {
            replaces = self.check_newcomer(&id, instance, step.settings)?;
        } else {
            self.check_member(&id, instance, step.group_id)?;
        }
        if epoch > 0 {
            check_epoch(&self.members[&id].current, epoch, owned.as_ref())?;
        }
        let old = self.members.get(replaces.as_ref().unwrap_or(&id));
        let old = old.map(|old| old.profile.clone()).unwrap_or_default();
        let (profile, matches) = if matches!(epoch, LEAVE_EPOCH | STATIC_LEAVE_EPOCH) {
            (old, None)
        } else {
            let new = updated(&old, request, client);
            let matches = self.check_profile(&old, &new, step)?;
            (new, matches)
        };
        let subscribes =
            request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        Ok(Admission {
            is_full: request.rebalance_timeout_ms != -1 && subscribes && owned.is_some(),
            id,
            epoch,
            replaces,
            profile,
            matches,
            owned,
        })
    }

    /// Checks a join, and returns the static member whose place it takes.
    fn check_newcomer(
        &self,
        id: &Name,
        instance: Option<&str>,
        settings: &GroupSettings,
    ) -> Result<Option<Name>, Refusal> {
        let is_known = self.members.contains_key(id);
        let limit = settings.consumer_max_size;
        match instance.and_then(|instance| Some((instance, self.instances.get(instance)?))) {
            Some((_, holder)) if holder == id => Ok(None),
            Some((instance, holder))
                if self.members[holder].current.epoch != STATIC_LEAVE_EPOCH =>
            {
                Err(Refusal(
                    Code::UnreleasedInstanceId,
                    format!("Instance id {instance} is in use by member {holder}."),
                ))
            }
            Some(_) if is_known => invalid(format!("Member {id} is another instance.")),
            Some((_, holder)) => Ok(Some(holder.clone())),
            None if !is_known && self.members.len() >= limit => Err(Refusal(
                Code::GroupMaxSizeReached,
                format!("The group has reached group.consumer.max.size, which is {limit}."),
            )),
            None => Ok(None),
        }
    }

    pub(super) fn check_member(
        &self,
        id: &str,
        instance: Option<&str>,
        group_id: &str,
    ) -> Result<(), Refusal> {
        let unknown = |reason| Err(Refusal(Code::UnknownMemberId, reason));
        match instance.map(|instance| (instance, self.instances.get(instance))) {
            Some((instance, None)) => unknown(format!("Instance id {instance} is unknown.")),
            Some((instance, Some(holder))) if &**holder != id => Err(Refusal(
                Code::FencedInstanceId,
                format!("Instance id {instance} has passed to member {holder}."),
            )),
            _ if self.members.contains_key(id) => Ok(()),
            _ => unknown(format!("Member {id} is not a member of group {group_id}.")),
        }
    }

    /// Checks a change against the limits, and matches a pattern that is new to the group.
    fn check_profile(
        &self,
        old: &Profile,
        new: &Profile,
        step: &Step,
    ) -> Result<Option<BTreeSet<Name>>, Refusal> {
        if old == new {
            return Ok(None);
        }
        let before = old.bytes();
        let after = new.bytes();
        if after > before && after > step.settings.member_max_bytes {
            return invalid("The subscription exceeds group.member.metadata.max.bytes.");
        }
        if after > before && self.bytes - before + after > step.settings.group_max_bytes {
            return invalid("The group's subscriptions would exceed group.metadata.max.bytes.");
        }
        let patterns = &self.subscriptions.patterns;
        let Some(pattern) = new.pattern.as_ref().filter(|new| patterns.count(new) == 0) else {
            return Ok(None);
        };
        let frees_one = (old.pattern.as_ref()).is_some_and(|old| patterns.count(old) == 1);
        if !frees_one && patterns.names().len() >= MAX_PATTERNS {
            return invalid(format!(
                "The group already has {MAX_PATTERNS} different regular expressions."
            ));
        }
        let matches = matching(pattern, step.output.image).map_err(|reason| {
            let pattern = shorten(pattern);
            let reason = format!("SubscribedTopicRegex `{pattern}` can't be used: {reason}.");
            Refusal(Code::InvalidRegularExpression, reason)
        })?;
        Ok(Some(matches))
    }
}

/// Checks a member's epoch. The previous epoch is accepted from a member that missed the response
/// which raised it, unless the member claims a partition that is no longer assigned to it.
fn check_epoch(
    current: &Current,
    epoch: i32,
    owned: Option<&BTreeSet<PartitionId>>,
) -> Result<(), Refusal> {
    let is_assigned = |partition| current.assigned.contains_key(partition);
    let missed_an_answer = epoch < current.epoch
        && epoch == current.previous_epoch
        && owned.is_some_and(|owned| owned.iter().all(is_assigned));
    if epoch == current.epoch || missed_an_answer {
        return Ok(());
    }
    let reason = format!(
        "The member's epoch is {}, not {epoch}. It must give up its partitions and join again.",
        current.epoch
    );
    Err(Refusal(Code::FencedMemberEpoch, reason))
}

/// A field that a heartbeat leaves out stays as it was.
fn updated(old: &Profile, request: &Heartbeat, client: &Client) -> Profile {
    let or = |new: &Option<StrBytes>, old: &Option<Name>| {
        new.as_deref().map(Name::from).or_else(|| old.clone())
    };
    Profile {
        instance: or(&request.instance_id, &old.instance),
        rack: or(&request.rack_id, &old.rack),
        client_id: shorten(&client.id).into(),
        client_host: shorten(&client.host).into(),
        topics: match &request.subscribed_topic_names {
            Some(names) => Arc::new(names.iter().map(|name| name.as_str().into()).collect()),
            None => old.topics.clone(),
        },
        pattern: or(&request.subscribed_topic_regex, &old.pattern).filter(|new| !new.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => old.rebalance_timeout_ms,
            given => given,
        },
        assignor: or(&request.server_assignor, &old.assignor),
    }
}
