//! One of the two brokers, and the requests to it that aren't compared: setting up, waiting for
//! what it does in the background, and clearing away.

use std::fmt::Debug;

use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::{alter_client_quotas_request as quotas, *};
use kafka_protocol::protocol::{Request, StrBytes};
use penstock_client::{ClientError, Pending};
use serde_json::{Value, json};

use crate::broker::wait_until;
use crate::driver::{Driver, text};
use crate::tree;

/// Nothing is allowed on the topics, groups and transactional ids that begin with this.
pub const DENIED: &str = "differential-denied-";
/// Those that begin with this may only be described.
pub const VISIBLE: &str = "differential-visible-";

pub const CLOSED: &str = "closed";

pub struct Site {
    pub driver: Driver,
}

impl Site {
    pub fn connect(address: &str) -> Site {
        let driver = Driver::connect(address);
        Site { driver }
    }

    pub fn another(&self) -> Site {
        Site::connect(&self.driver.address)
    }

    pub fn advertised(&mut self) -> Vec<ApiVersion> {
        self.driver.call(0, &ApiVersionsRequest::default()).api_keys
    }

    /// The reply and its tree. A broker that hangs up has the tree `{"connection": "closed"}`.
    pub fn receive<R>(&mut self, pending: Pending<R>) -> (Option<R::Response>, Value)
    where
        R: Request<Response: Debug>,
    {
        match self.driver.client.receive(pending) {
            Ok(reply) => {
                let tree = tree::of(&reply);
                (Some(reply), tree)
            }
            Err(ClientError::Closed) => {
                *self = self.another();
                (None, json!({ "connection": CLOSED }))
            }
            Err(error) => panic!("{} gave no reply: {error}", self.driver.address),
        }
    }

    /// Makes the ACLs, and waits until both coordinators serve from both their partitions.
    pub fn prepare(&mut self) {
        let (topic, group, transactional_id, prefixed) = (2, 3, 5, 4);
        let (deny_all, allow_describe) = ((2, 2), (3, 8));
        let mut creations = Vec::new();
        for (name, (permission, operation)) in [(DENIED, deny_all), (VISIBLE, allow_describe)] {
            creations.extend([topic, group, transactional_id].map(|kind| {
                new!(AclCreation {
                    resource_type: kind,
                    resource_name: text(name),
                    resource_pattern_type: prefixed,
                    principal: text("User:ANONYMOUS"),
                    host: text("*"),
                    operation: operation,
                    permission_type: permission,
                })
            }));
        }
        let request = CreateAclsRequest::default().with_creations(creations);
        for result in self.driver.call(3, &request).results {
            assert_eq!(result.error_code, 0, "start it with kafka.properties");
        }
        self.driver.new_producer_id();
        for key in ["differential-0", "differential-1"].map(text) {
            for kind in [0, 1] {
                let find = FindCoordinatorRequest::default().with_key(key.clone());
                let find = find.with_key_type(kind);
                wait_until("a coordinator", || {
                    self.driver.call(3, &find).error_code == 0
                });
            }
            let fetch = OffsetFetchRequest::default().with_group_id(key.clone().into());
            wait_until("groups", || self.driver.call(7, &fetch).error_code == 0);
            let describe = DescribeTransactionsRequest::default();
            let describe = describe.with_transactional_ids(vec![key.into()]);
            wait_until("transactions", || {
                let not_found = 105;
                self.driver.call(0, &describe).transaction_states[0].error_code == not_found
            });
        }
        self.settle_metadata();
    }

    /// Waits until every change that the controller has acknowledged is in force on the broker.
    ///
    /// Kafka applies its metadata in order, and shows each step before acting on it. So once a
    /// change shows that was made after an earlier one showed, all before those has been acted on.
    pub fn settle_metadata(&mut self) {
        let name = Some(text(&format!("differential-{}", uuid::Uuid::new_v4())));
        let component = new!(ComponentData {
            entity_type: text("client-id"),
            _match: name.clone(),
        });
        let describe = DescribeClientQuotasRequest::default().with_components(vec![component]);
        for remove in [false, true] {
            let entry = new!(quotas::EntryData {
                entity: vec![new!(quotas::EntityData {
                    entity_type: text("client-id"),
                    entity_name: name.clone(),
                })],
                ops: vec![new!(quotas::OpData {
                    key: text("producer_byte_rate"),
                    value: 1.0,
                    remove: remove,
                })],
            });
            let alter = AlterClientQuotasRequest::default().with_entries(vec![entry]);
            assert_eq!(self.driver.call(1, &alter).entries[0].error_code, 0);
            wait_until("the metadata to be applied", || {
                self.driver.call(1, &describe).entries.unwrap().is_empty() == remove
            });
        }
    }

    /// Waits until the markers of a transaction that has ended are written.
    pub fn settle_transaction(&mut self, id: &StrBytes) {
        let request = DescribeTransactionsRequest::default();
        let request = request.with_transactional_ids(vec![id.clone().into()]);
        wait_until("a transaction to complete", || {
            let found = self.driver.call(0, &request).transaction_states.remove(0);
            !found.transaction_state.starts_with("Prepare")
        });
    }

    pub fn wait_for_rebalance(&mut self, group: &StrBytes, members: usize) {
        let request = DescribeGroupsRequest::default().with_groups(vec![group.clone().into()]);
        wait_until("a rebalance to begin", || {
            let found = self.driver.call(5, &request).groups.remove(0);
            &*found.group_state == "PreparingRebalance" && found.members.len() == members
        });
    }

    pub fn delete_topics(&mut self, prefix: &str) {
        let all = MetadataRequest::default().with_topics(None);
        let topics = self.driver.call(12, &all).topics.into_iter();
        let names = topics.filter_map(|topic| topic.name.filter(|name| name.starts_with(prefix)));
        let request = DeleteTopicsRequest::default().with_topic_names(names.collect());
        self.driver.call(5, &request.with_timeout_ms(60_000));
    }
}
