//! Whom a request is from. Each handler asks here before it acts on a resource or tells of one.

use penstock_auth::{Authorizer, Resource};
use penstock_metadata::acl::{Kind, Operation};

use crate::connection::Connection;
use crate::context::{Context, LocalView};
use crate::failure::Failure;
use crate::view::{Route, View};

pub(super) struct Caller<'a> {
    pub context: &'a Context,
    pub connection: &'a Connection,
    principal: &'a str,
    /// A request is judged by the ACLs of the moment at which it began.
    view: LocalView,
}

impl<'a> Caller<'a> {
    pub fn new(context: &'a Context, connection: &'a Connection, principal: &'a str) -> Caller<'a> {
        Caller {
            context,
            connection,
            principal,
            view: context.view(),
        }
    }

    /// For filtering, where a no is no fault of the caller's.
    pub fn may(&self, operation: Operation, resource: Resource<'_>) -> bool {
        self.authorizer().allows(operation, resource)
    }

    pub fn sees(&self, topic: &str) -> bool {
        self.may(Operation::Describe, Resource::topic(topic))
    }

    /// Logs a refusal.
    pub fn require(&self, operation: Operation, resource: Resource<'_>) -> Result<(), Failure> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let (Resource(kind, name), who, peer) = (resource, self.principal, self.connection.peer);
        self.context.complain(format_args!(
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

    /// The check comes first, so that a refusal doesn't tell whether the topic exists.
    pub fn route<'v>(
        &self,
        operation: Operation,
        view: &'v View,
        topic: &str,
    ) -> Result<&'v Route, Failure> {
        self.require(operation, Resource::topic(topic))?;
        view.route(topic)
    }

    pub fn require_idempotence(&self) -> Result<(), Failure> {
        if self.may(Operation::IdempotentWrite, Resource::CLUSTER)
            || self.authorizer().allows_some_write()
        {
            return Ok(());
        }
        self.require(Operation::IdempotentWrite, Resource::CLUSTER)
    }

    /// What it may do to a resource, with a bit for each operation's number.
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
        let (security, access) = (&self.context.node.security, &self.view.image.access);
        security.authorizer(access, self.principal, self.connection.peer.ip())
    }
}
