//! A coordinator's groups: how one is made, replayed, expired and deleted.
//!
//! A group's offsets outlive its protocol. One that has only ever had offsets is an empty classic
//! group with no record of its own.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError as Code;

use super::classic::state::{ClassicGroup, State};
use super::consumer::state::ConsumerGroup;
use super::name::{MAX_NAME_BYTES, Name};
use super::offsets::committed::Committed;
use super::offsets::store::Offsets;
use super::record::{ConsumerKey, Key};
use super::step::Step;
use crate::state_machine::record::RecordError;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Groups(pub BTreeMap<Name, Box<Group>>);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
    /// When to look for expired offsets.
    next_check: Duration,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Membership {
    Classic(ClassicGroup),
    Consumer(ConsumerGroup),
}

impl Default for Membership {
    fn default() -> Self {
        Membership::Classic(ClassicGroup::default())
    }
}

impl Membership {
    pub fn is_empty(&self) -> bool {
        match self {
            Membership::Classic(group) => group.state == State::Empty,
            Membership::Consumer(group) => group.members.is_empty(),
        }
    }

    pub fn subscribes_to(&self, topic: &str) -> bool {
        match self {
            Membership::Classic(group) => group.subscribes_to(topic),
            Membership::Consumer(group) => group.subscriptions.includes(topic),
        }
    }

    /// Deletes an empty group's own records.
    pub fn erase(&self, step: &mut Step) {
        match self {
            Membership::Classic(_) => step.write(Key::Classic, None),
            Membership::Consumer(_) => ConsumerGroup::erase(step),
        }
    }
}

impl Group {
    pub fn start(&mut self, step: &mut Step) {
        self.next_check = step.after(step.settings.offsets_retention_check);
        match &mut self.membership {
            Membership::Classic(group) => group.start(step),
            Membership::Consumer(group) => group.start(step),
        }
    }

    pub fn deadline(&self) -> Duration {
        let own = match &self.membership {
            Membership::Classic(group) => group.deadline(),
            Membership::Consumer(group) => group.deadline(),
        };
        own.map_or(self.next_check, |own| own.min(self.next_check))
    }

    pub fn assert_invariants(&self) {
        match &self.membership {
            Membership::Classic(group) => group.assert_invariants(),
            Membership::Consumer(group) => group.assert_invariants(),
        }
    }

    pub fn topics_changed(&mut self, step: &mut Step) {
        self.offsets.erase_deleted_topics(step);
        if let Membership::Consumer(group) = &mut self.membership {
            group.is_stale = true;
        }
    }

    /// Deletes expired offsets, and returns whether nothing is left of the group.
    fn expire(&mut self, step: &mut Step) -> bool {
        let (may_expire, idle_since_ms, is_awaited) = match &self.membership {
            Membership::Consumer(_) => (true, None, false),
            Membership::Classic(group) => {
                let emptied_ms = (group.protocol_type.as_ref()).and(group.state_ms);
                match group.state {
                    State::Empty => (true, emptied_ms, group.has_pending()),
                    State::Stable => (group.has_consumer_type(), None, false),
                    State::Preparing | State::Completing => (false, None, false),
                }
            }
        };
        if may_expire {
            let is_used = |topic: &str| self.membership.subscribes_to(topic);
            self.offsets.erase_expired(idle_since_ms, is_used, step);
        }
        self.offsets.is_empty() && self.membership.is_empty() && !is_awaited
    }
}

impl Groups {
    pub fn membership(&self, id: &str) -> Option<&Membership> {
        self.0.get(id).map(|group| &group.membership)
    }

    pub fn membership_mut(&mut self, id: &str) -> Option<&mut Membership> {
        self.0.get_mut(id).map(|group| &mut group.membership)
    }

    /// Checks that the group exists, or may be made.
    pub fn check_room(&self, step: &Step) -> Result<(), Code> {
        if self.0.contains_key(step.group_id) {
            Ok(())
        } else if step.group_id.len() > MAX_NAME_BYTES {
            Err(Code::InvalidGroupId)
        } else if self.0.len() >= step.settings.max_groups {
            Err(Code::PolicyViolation)
        } else {
            Ok(())
        }
    }

    pub fn get_or_create(&mut self, step: &Step) -> &mut Group {
        let next_check = step.after(step.settings.offsets_retention_check);
        self.entry(step.group_id, next_check)
    }

    fn entry(&mut self, id: &str, next_check: Duration) -> &mut Group {
        if !self.0.contains_key(id) {
            let group = Group {
                next_check,
                ..Group::default()
            };
            self.0.insert(id.into(), Box::new(group));
        }
        self.0.get_mut(id).expect("it was just inserted")
    }

    pub fn delete(&mut self, step: &mut Step) -> Result<(), Code> {
        let group = self.0.get_mut(step.group_id).ok_or(Code::GroupIdNotFound)?;
        if !group.membership.is_empty() {
            return Err(Code::NonEmptyGroup);
        }
        group.offsets.erase(step, |_, _| true);
        group.membership.erase(step);
        self.0.remove(step.group_id);
        Ok(())
    }

    /// Acts on those of a group's deadlines that have come.
    pub fn tick(&mut self, step: &mut Step) {
        let Some(group) = self.0.get_mut(step.group_id) else {
            return;
        };
        match &mut group.membership {
            Membership::Classic(group) => group.tick(step),
            Membership::Consumer(group) => group.tick(step),
        }
        if group.next_check <= step.output.now {
            group.next_check = step.after(step.settings.offsets_retention_check);
            if group.expire(step) {
                group.membership.erase(step);
                self.0.remove(step.group_id);
            }
        }
    }

    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let (id, key) = Key::decode(key)?;
        let Some(value) = value else {
            self.replay_deletion(id, key);
            return Ok(());
        };
        let group = self.entry(id, Duration::ZERO);
        match (key, &mut group.membership) {
            (Key::Offset(topic, partition), _) => {
                let committed = Committed::decode(value)?;
                group.offsets.set(topic, partition, committed);
            }
            (Key::Classic, old) => *old = Membership::Classic(ClassicGroup::decode(value)?),
            (Key::Consumer(key), Membership::Consumer(group)) => group.replay(key, value)?,
            (Key::Consumer(key), old) => {
                let mut group = ConsumerGroup::default();
                group.replay(key, value)?;
                *old = Membership::Consumer(group);
            }
        }
        Ok(())
    }

    /// Applies a record of an open transaction, and gives its group's id.
    pub fn replay_pending<'a>(
        &mut self,
        producer_id: i64,
        key: &'a [u8],
        value: &[u8],
    ) -> Result<&'a str, RecordError> {
        let (id, Key::Offset(topic, partition)) = Key::decode(key)? else {
            return Err(RecordError::Malformed("type for a transaction"));
        };
        let committed = Committed::decode(value)?;
        let offsets = &mut self.entry(id, Duration::ZERO).offsets;
        (offsets.pending).add(producer_id, topic, partition, committed);
        Ok(id)
    }

    fn replay_deletion(&mut self, id: &str, key: Key<'_>) {
        let Some(group) = self.0.get_mut(id) else {
            return;
        };
        match (key, &mut group.membership) {
            (Key::Offset(topic, partition), _) => drop(group.offsets.remove(topic, partition)),
            (Key::Classic, Membership::Classic(_))
            | (Key::Consumer(ConsumerKey::Epoch), Membership::Consumer(_)) => {
                group.membership = Membership::default();
                if group.offsets.is_empty() {
                    self.0.remove(id);
                }
            }
            (Key::Consumer(key), Membership::Consumer(group)) => group.replay_deletion(key),
            _ => {}
        }
    }
}
