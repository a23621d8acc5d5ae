//! Raises the cluster's feature level, and stops a node that can't follow it.
//!
//! The leader commits each node's offer when the node joins, and raises the level as soon as every
//! node can follow. A node that is then started with a lower range is stopped by the first of:
//!
//! - its own files, if they have the higher level (`store/open.rs`)
//! - the refusal of any request that it makes (`rpc/listen.rs`), while it refuses all that it gets
//! - an image of the higher level, which it doesn't publish (`run.rs`)

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use penstock_metadata::{Command, FeatureLevel, NodeId};
use tokio::time::sleep;

use crate::error::ControllerError;
use crate::node::Node;
use crate::raft::voter::Voter;
use crate::rpc::messages::{LevelOffer, Refusal, SubmitResult};
use crate::store::format::VoterId;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than the nodes of a cluster usually take to start.
const WARN_AFTER: Duration = Duration::from_secs(30);

impl Node {
    /// On the leader: commits what a joining node offers, unless it offered the same before.
    pub(crate) async fn record_offer(
        &self,
        voter: &Voter,
        offer: LevelOffer,
    ) -> Result<(), Refusal> {
        let LevelOffer {
            directory_id,
            levels,
        } = offer;
        let image = self.local.image();
        if !levels.contains(image.level) {
            return Err(Refusal::Level {
                level: image.level,
                offered: levels,
            });
        }
        if image.offers.get(&directory_id) == Some(&levels) {
            return Ok(());
        }
        let command = Command::OfferLevels {
            directory_id,
            levels,
        };
        match voter.commit(vec![command]).await[..] {
            [SubmitResult::Applied { .. }] => Ok(()),
            [SubmitResult::DiskFull] => Err(Refusal::DiskFull),
            _ => Err(Refusal::NotLeader),
        }
    }

    /// On the leader: raises the level if every node can follow. After a failure, `track_level`
    /// tries again.
    pub(crate) async fn raise_level_if_due(&self, voter: &Voter) {
        if self.local.image().level >= self.local.levels.max {
            return;
        }
        let _same_members = voter.membership_lock.lock().await;
        let controllers = self.counted_controllers(voter).await;
        let before = self.local.image();
        let controllers = BTreeSet::from_iter(controllers.iter().map(|id| id.directory));
        let level = before.common_level(&controllers);
        if level > before.level {
            let raise = Command::RaiseLevel { level, controllers };
            voter.commit(vec![raise]).await;
            if self.local.image().level == level {
                tracing::info!("the cluster is now at feature level {level}");
            }
        }
    }

    /// Every voter, and each running observer that would hold the level back. An observer that has
    /// stopped doesn't count, since no request removes it from Raft's members.
    async fn counted_controllers(&self, voter: &Voter) -> Vec<VoterId> {
        let config = voter.metrics().membership_config;
        let members = config.membership();
        let image = self.local.image();
        let mut counted = Vec::from_iter(members.voter_ids());
        let behind = members.nodes().filter(|(id, _)| {
            !counted.contains(id) && image.offered_levels(id.directory).max < self.local.levels.max
        });
        // Another node may have taken an observer's address.
        let running = behind.map(|(id, address)| {
            let id = *id;
            let link = self.link(address);
            async move {
                link.status()
                    .await
                    .is_ok_and(|status| status.id == id)
                    .then_some(id)
            }
        });
        let running = join_all(Vec::from_iter(running)).await;
        counted.extend(running.into_iter().flatten());
        counted
    }

    /// While this node leads: raises the level once the nodes that held it back have been removed,
    /// and warns of those that go on holding it.
    pub(crate) async fn track_level(self: Arc<Self>, voter: Arc<Voter>) {
        let began = Instant::now();
        let mut reported = BTreeSet::new();
        while self.local.image().level < FeatureLevel::NEWEST {
            sleep(CHECK_INTERVAL).await;
            if !voter.leads() {
                continue;
            }
            self.with_timeout(self.raise_level_if_due(&voter)).await;
            if began.elapsed() >= WARN_AFTER {
                let holding = self.nodes_holding_level(&voter).await;
                if !holding.is_empty() && holding != reported {
                    self.warn_of_held_level(&holding);
                }
                reported = holding;
            }
        }
    }

    async fn nodes_holding_level(&self, voter: &Voter) -> BTreeSet<NodeId> {
        let controllers = self.counted_controllers(voter).await;
        let image = self.local.image();
        let brokers = image.brokers.iter().map(|(node, broker)| VoterId {
            node: *node,
            directory: broker.directory_id,
        });
        let holds = |id: &VoterId| image.offered_levels(id.directory).max <= image.level;
        let holding = brokers.chain(controllers).filter(holds);
        holding.map(|id| id.node).collect()
    }

    fn warn_of_held_level(&self, holding: &BTreeSet<NodeId>) {
        let level = self.local.image().level;
        let nodes = Vec::from_iter(holding.iter().map(NodeId::to_string));
        if level < FeatureLevel::NEWEST {
            tracing::warn!(
                "the cluster stays at feature level {level} of {}, until node(s) {} are removed, \
                 or started with this release and no lower feature.level.max",
                FeatureLevel::NEWEST,
                nodes.join(", ")
            );
        }
    }

    /// Returns once another node has refused this one for its levels.
    pub(crate) async fn find_unsupported_level(&self) -> ControllerError {
        let mut refused = self.local.refused_at.subscribe();
        let level = refused.wait_for(Option::is_some).await;
        let level = *level.expect("the node has the sender");
        ControllerError::Level {
            level: level.expect("it was waited for"),
            offered: self.local.levels,
        }
    }
}
