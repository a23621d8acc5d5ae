//! A member of a classic group, and the requests that it has parked.

use bytes::Bytes;
use kafka_protocol::ResponseError as Code;

use crate::group::message::{ReplyTo, join_failure, sync_failure};
use crate::group::name::Name;
use crate::group::step::Step;
use crate::state_machine::output::Token;

/// A protocol that a member supports, with the member's metadata for it.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Protocol {
    pub name: Name,
    pub metadata: Bytes,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(in crate::group) struct Member {
    pub instance: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    pub(super) session_timeout_ms: i32,
    pub(super) rebalance_timeout_ms: i32,
    /// The protocols that the member supports, with distinct names, the preferred first.
    pub(super) protocols: Vec<Protocol>,
    pub assignment: Bytes,
    /// The JoinGroup request that waits for the rebalance.
    pub(super) join: Option<ReplyTo>,
    pub(super) sync: Option<Token>,
    /// Whether the member has yet to be in a generation.
    pub(super) is_new: bool,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let found = self
            .protocols
            .iter()
            .find(|own| Some(&*own.name) == protocol);
        found.map(|own| own.metadata.clone()).unwrap_or_default()
    }

    pub(super) fn bytes(&self) -> usize {
        let protocols = self
            .protocols
            .iter()
            .map(|own| own.name.len() + own.metadata.len());
        let instance = self.instance.as_deref().unwrap_or_default();
        protocols.sum::<usize>() + instance.len() + self.client_id.len()
    }

    /// Answers the member's parked JoinGroup and SyncGroup requests with an error.
    pub(super) fn fail_parked(&mut self, id: &str, code: Code, step: &mut Step) {
        if let Some(ReplyTo { token, version }) = self.join.take() {
            step.reply(token, join_failure(version, id, code.code()));
        }
        if let Some(token) = self.sync.take() {
            step.reply(token, sync_failure(code.code()));
        }
    }
}
