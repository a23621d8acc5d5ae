//! Seeded runs, and directed tests of what random faults would seldom reach.

mod cuts;
mod damage;
mod elections;
mod folders;
mod impairment;
mod moves;
mod opening;
mod reentry;
mod seeds;
mod stages;
mod streams;

use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use penstock_engine::Ends;
use penstock_metadata::NodeId;

use super::cluster::{Cluster, Trace};
use super::network::QUORUM;
use super::plan::Plan;
use super::producer::{ACKS_ALL, Producer};

const ONE: NodeId = NodeId(1);
const TWO: NodeId = NodeId(2);
const THREE: NodeId = NodeId(3);
/// Longer than any scenario.
const LONG: Duration = Duration::from_secs(1000);

/// Plays a scenario with a producer for the first topic, then heals the cluster and checks it.
fn play(
    change: impl FnOnce(&mut Plan),
    scenario: impl AsyncFnOnce(&Rc<Cluster>, &mut Producer) + 'static,
) {
    let mut plan = Plan::plain();
    change(&mut plan);
    Cluster::run(
        plan,
        Rng::with_seed(1),
        Trace::Off,
        async |cluster: &Rc<Cluster>| {
            scenario(cluster, &mut Producer::new(cluster, 0, 0, ACKS_ALL)).await;
            cluster.heal().await;
            cluster.check_outcome().await;
        },
    );
}

impl Cluster {
    fn leader(&self) -> Option<NodeId> {
        self.committed(0).leader
    }

    fn ends(&self, node: NodeId) -> Option<Ends> {
        Some(self.replica(0, node)?.open_log()?.ends())
    }

    fn stick_disk(&self, node: NodeId) {
        self.node(node).drive.configure(|disk| disk.stuck = true);
    }

    fn pushed_to(&self, node: NodeId) -> usize {
        self.network
            .pushed
            .borrow()
            .get(&node)
            .copied()
            .unwrap_or(0)
    }

    /// Cuts the link from the quorum to a node, whose heartbeats still arrive.
    fn withhold_metadata(&self, node: NodeId) {
        self.cut(QUORUM, node, LONG, true);
    }

    async fn until_isr(&self, isr: &[NodeId]) {
        self.until("the ISR has changed", || self.committed(0).isr == isr)
            .await;
    }

    async fn take_down(self: &Rc<Self>, node: NodeId) {
        self.kill(node);
        self.until("a dead node is fenced", || {
            self.image().brokers[&node].state == penstock_metadata::BrokerState::Fenced
        })
        .await;
    }
}
