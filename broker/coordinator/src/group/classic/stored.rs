//! A classic group's record, Kafka's `GroupMetadataValue` at version 3.
//!
//! It holds the protocol type, generation, protocol, leader and the time of the last change of
//! state. Then, for each member: its id, instance, client id and host, rebalance and session
//! timeouts, its metadata for the chosen protocol, and its assignment.

use std::collections::BTreeSet;

use bytes::Bytes;

use super::member::{Member, Protocol};
use super::state::{ClassicGroup, State};
use crate::group::name::Name;
use crate::group::record::Key;
use crate::group::step::Step;
use crate::state_machine::codec::{Reader, Writer};
use crate::state_machine::record::RecordError;

const VERSION: i16 = 3;

impl ClassicGroup {
    pub fn store(&self, step: &mut Step) {
        step.write(Key::Classic, Some(self.encode()));
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut out = Writer::new(VERSION, false);
        out.string(self.protocol_type.as_deref().unwrap_or_default());
        out.i32(self.generation);
        out.nullable(self.protocol.as_deref());
        out.nullable(self.leader.as_deref());
        out.i64(self.state_ms.unwrap_or(-1));
        out.count(self.members.len());
        for (id, member) in &self.members {
            out.string(id);
            out.nullable(member.instance.as_deref());
            out.string(&member.client_id);
            out.string(&member.client_host);
            out.i32(member.rebalance_timeout_ms);
            out.i32(member.session_timeout_ms);
            out.bytes(&member.metadata(self.protocol.as_deref()));
            out.bytes(&member.assignment);
        }
        out.finish()
    }

    pub fn decode(value: &[u8]) -> Result<ClassicGroup, RecordError> {
        let (mut input, _) = Reader::value(value, VERSION..=VERSION, VERSION + 1)?;
        let protocol_type = Some(input.string()?).filter(|name| !name.is_empty());
        let mut group = ClassicGroup {
            protocol_type: protocol_type.map(Name::from),
            generation: input.i32()?,
            protocol: input.nullable()?.map(Name::from),
            leader: input.nullable()?.map(Name::from),
            state_ms: Some(input.i64()?).filter(|&ms| ms != -1),
            ..ClassicGroup::default()
        };
        input
            .array(|input| {
                let id = Name::from(input.string()?);
                let protocol = group.protocol.clone().unwrap_or_default();
                let member = Member {
                    instance: input.nullable()?.map(Name::from),
                    client_id: input.string()?.into(),
                    client_host: input.string()?.into(),
                    rebalance_timeout_ms: input.i32()?,
                    session_timeout_ms: input.i32()?,
                    protocols: vec![Protocol {
                        name: protocol,
                        metadata: Bytes::copy_from_slice(input.bytes()?),
                    }],
                    assignment: Bytes::copy_from_slice(input.bytes()?),
                    ..Member::default()
                };
                if group.members.contains_key(&id) {
                    return Err(RecordError::Malformed("list of members"));
                }
                group.insert(id, member);
                group.state = State::Stable;
                Ok(())
            })
            .map(|()| group)
    }

    /// Finds the topics that consumers want. Every version of their metadata starts with them.
    pub(super) fn read_subscriptions(&mut self) {
        let mut topics = BTreeSet::<Name>::new();
        let mut read = |member: &Member| -> Result<(), RecordError> {
            let metadata = member.metadata(self.protocol.as_deref());
            let mut input = Reader::new(&metadata);
            input.i16()?;
            input.array(|input| {
                let topic = input.string()?;
                if !topics.contains(topic) {
                    topics.insert(topic.into());
                }
                Ok(())
            })
        };
        let is_known = self.has_consumer_type() && self.members.values().all(|m| read(m).is_ok());
        self.subscribed = is_known.then_some(topics);
    }
}
