//! Who sent a request, and what the ACLs allow them.
//!
//! Each handler asks here before it acts on a resource or reveals that one exists.

use std::sync::Arc;

use penstock_auth::{Authorizer, Resource};
use penstock_metadata::Image;
use penstock_metadata::acl::{Kind, Operation};

use crate::connection::Connection;
use crate::context::{Context, LocalView};
use crate::env::Env;
use crate::failure::Failure;
use crate::view::{Route, View};

pub(super) struct Caller<'a, E: Env> {
    pub context: &'a Context<E>,
    pub connection: &'a E::Connection,
    /// The version of the request, and so of its response.
    pub version: i16,
    principal: &'a str,
    /// A request is judged by the ACLs of the moment at which it began.
    view: LocalView,
}

impl<'a, E: Env> Caller<'a, E> {
    pub fn new(
        context: &'a Context<E>,
        connection: &'a E::Connection,
        principal: &'a str,
        version: i16,
    ) -> Caller<'a, E> {
        Caller {
            context,
            connection,
            version,
            principal,
            view: context.view(),
        }
    }

    /// Whether the ACLs allow an operation. A denial isn't logged, so this suits filtering.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.authorizer().allows(operation, resource)
    }

    /// Whether the caller may learn that a topic exists.
    pub fn sees(&self, topic: &str) -> bool {
        self.may(Operation::Describe, Resource::topic(topic))
    }

    /// Fails unless the ACLs allow an operation, and logs the denial.
    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Failure> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let Resource(kind, name) = resource;
        let who = self.principal;
        let peer = self.connection.client_address();
        self.context.warn_rate_limited(format_args!(
            "denied {operation:?} on {kind:?} {:?} to {:?} at {peer}",
            &name[..name.floor_char_boundary(249)],
            &who[..who.floor_char_boundary(249)]
        ));
        Err(Failure::Denied(kind))
    }

    /// The right to create or delete any topic can also be given on the cluster.
    pub fn require_for_topic(&self, operation: Operation, topic: &str) -> Result<(), Failure> {
        match self.may(operation, Resource::CLUSTER) {
            true => Ok(()),
            false => self.require(operation, Resource::topic(topic)),
        }
    }

    /// Looks up a topic. The ACL check comes first, so that a denial doesn't reveal whether the
    /// topic exists.
    pub fn route<'v>(
        &self,
        operation: Operation,
        view: &'v View,
        topic: &str,
    ) -> Result<&'v Route, Failure> {
        self.require(operation, Resource::topic(topic))?;
        view.route(topic)
    }

    /// Requires the right to produce with a transactional id.
    pub fn require_transaction(&self, id: &str) -> Result<(), Failure> {
        self.require(Operation::Write, Resource::transactional_id(id))
    }

    /// Requires the rights to commit a group's offsets in a transaction.
    pub fn require_transactional_commit(&self, id: &str, group: &str) -> Result<(), Failure> {
        self.require_transaction(id)?;
        self.require(Operation::Read, Resource::group(group))
    }

    /// Requires an operation on the cluster, and then catches up with the quorum.
    pub async fn catch_up_for(&self, operation: Operation) -> Result<Arc<Image>, Failure> {
        self.require(operation, Resource::CLUSTER)?;
        self.context.catch_up().await
    }

    /// Requires the right to be an idempotent producer, which any right to write also gives.
    pub fn require_idempotence(&self) -> Result<(), Failure> {
        if self.may(Operation::IdempotentWrite, Resource::CLUSTER)
            || self.authorizer().allows_some_write()
        {
            return Ok(());
        }
        self.require(Operation::IdempotentWrite, Resource::CLUSTER)
    }

    /// The caller's authorized operations on a resource, with a bit for each operation's number.
    pub fn operations(&self, resource: Resource<'_>) -> i32 {
        use Operation::*;
        let own: &[Operation] = match resource.0 {
            Kind::Topic => &[Read, Write, Create, Delete, Alter],
            Kind::Group => &[Read, Delete],
            _ if self.may(Describe, resource) => &[Create, Alter, ClusterAction, IdempotentWrite],
            _ => return 0,
        };
        let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        all.filter(|it| self.may(**it, resource))
            .map(|it| 1 << *it as i32)
            .sum()
    }

    fn authorizer(&self) -> Authorizer<'_> {
        let security = &self.context.node.security;
        let access = &self.view.image.access;
        security.authorizer(
            access,
            self.principal,
            self.connection.client_address().ip(),
        )
    }
}
