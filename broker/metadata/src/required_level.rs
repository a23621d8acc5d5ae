//! The feature level that each command needs. The quorum's leader logs no command above the
//! cluster's level.
//!
//! Every variant and field of a command is named here, with no `_ =>` and no `..`, so that a new
//! one doesn't compile until it has a level. A new field needs its level only when it is set, and
//! its form must leave it out otherwise.

use crate::access::{AccessChange, Credential, Entity, Traffic};
use crate::command::{Addition, Command, Layout, NewTopic, Order, PartitionChange, Registration};
use crate::configs::{Alteration, Resource};
use crate::level::FeatureLevel;
use crate::partition::{Change, LogIntegrity, Report};

const FIRST: FeatureLevel = FeatureLevel::FIRST;

impl Command {
    pub fn required_level(&self) -> FeatureLevel {
        match self {
            Command::RegisterBroker(Registration {
                node: _,
                incarnation: _,
                previous_epoch: _,
                clean_epoch: _,
                directory_id: _,
                rack: _,
                endpoints: _,
                peer_listener: _,
                min_insync_replicas: _,
                flush: _,
            })
            | Command::RegisterController(_)
            | Command::Fence { node: _, epoch: _ }
            | Command::Unfence { node: _, epoch: _ }
            | Command::ShutDown { node: _, epoch: _ }
            | Command::Recover
            | Command::DeleteTopics(_)
            | Command::AllocateProducerIds
            | Command::UnregisterBroker(_)
            | Command::SetDismissed {
                directory_id: _,
                is_dismissed: _,
            }
            | Command::OfferLevels {
                directory_id: _,
                levels: _,
            }
            | Command::RaiseLevel {
                level: _,
                controllers: _,
            } => FIRST,
            Command::ChangePartitions {
                node: _,
                epoch: _,
                changes,
            } => highest(changes, of_partition_change),
            Command::CreateTopics {
                topics,
                max_partitions: _,
            } => highest(topics, of_new_topic),
            Command::AlterConfigs(alterations) => highest(alterations, of_alteration),
            Command::AddPartitions {
                additions,
                max_partitions: _,
            } => highest(additions, of_addition),
            Command::OrderPartitions(orders) => highest(orders, |(_, order)| of_order(order)),
            Command::ChangeAccess(changes) => highest(changes, of_access_change),
        }
    }
}

impl Change {
    fn required_level(&self) -> FeatureLevel {
        match self {
            Change::Isr(_)
            | Change::HandOver(_)
            | Change::Withdraw(
                LogIntegrity::Suspect
                | LogIntegrity::Unproven
                | LogIntegrity::IfSynced
                | LogIntegrity::Whole,
            )
            | Change::Report(Report {
                log: _,
                syncs_all: _,
                allows_unclean: _,
                is_partial: _,
                may_return: _,
            })
            | Change::Synced
            | Change::Present
            | Change::Lost
            | Change::Mending(_) => FIRST,
        }
    }
}

fn highest<T>(items: &[T], level_of: impl Fn(&T) -> FeatureLevel) -> FeatureLevel {
    items.iter().map(level_of).max().unwrap_or(FIRST)
}

fn of_partition_change(request: &PartitionChange) -> FeatureLevel {
    let PartitionChange {
        topic: _,
        index: _,
        partition_epoch: _,
        change,
    } = request;
    change.required_level()
}

fn of_new_topic(topic: &NewTopic) -> FeatureLevel {
    let NewTopic {
        id: _,
        name: _,
        layout,
        configs: _,
    } = topic;
    match layout {
        Layout::Spread {
            partitions: _,
            replication_factor: _,
        }
        | Layout::Assigned(_) => FIRST,
    }
}

fn of_alteration(alteration: &Alteration) -> FeatureLevel {
    let Alteration {
        resource,
        old: _,
        new: _,
    } = alteration;
    match resource {
        Resource::Topic(_) | Resource::Broker(_) | Resource::Cluster => FIRST,
    }
}

fn of_addition(addition: &Addition) -> FeatureLevel {
    let Addition {
        topic: _,
        count: _,
        replicas: _,
    } = addition;
    FIRST
}

fn of_order(order: &Order) -> FeatureLevel {
    match order {
        Order::ElectPreferred
        | Order::ElectUnclean
        | Order::Reassign {
            target: _,
            may_resize: _,
            verifies: false,
        }
        | Order::CancelReassignment => FIRST,
        Order::Reassign {
            target: _,
            may_resize: _,
            verifies: true,
        } => FeatureLevel::VERIFIED_MOVES,
    }
}

fn of_access_change(change: &AccessChange) -> FeatureLevel {
    match change {
        AccessChange::AddAcl(_)
        | AccessChange::RemoveAcl(_)
        | AccessChange::SetCredential(
            _,
            _,
            None
            | Some(Credential {
                salt: _,
                iterations: _,
                stored_key: _,
                server_key: _,
            }),
        )
        | AccessChange::Seed(_)
        | AccessChange::PeerSecret(_)
        | AccessChange::SetQuota(
            Entity { user: _, client: _ },
            Traffic::Produce | Traffic::Fetch,
            _,
        ) => FIRST,
    }
}
