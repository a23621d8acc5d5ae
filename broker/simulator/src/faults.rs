//! The faults of a seeded run. They overlap, and each ends by itself.

use std::rc::Rc;
use std::time::Duration;

use penstock_engine::disk::sim::{self, Behaviour, Operation};
use penstock_metadata::{Command, NodeId};
use penstock_protocol::DiskFault;

use super::cluster::Cluster;
use super::network::QUORUM;
use super::plan::{Flush, pick};
use super::target::{Target, kill};
use super::{damage_faults, ms};

/// Injects a fault. Returns false if the fault doesn't apply to the target, and so isn't counted.
type Inject = fn(&Rc<Cluster>, Target) -> bool;

pub(super) struct Fault {
    /// The name under which it is traced and counted.
    pub name: &'static str,
    /// How often it is drawn, relative to the others.
    weight: usize,
    inject: Inject,
}

const fn fault(name: &'static str, weight: usize, inject: Inject) -> Fault {
    Fault {
        name,
        weight,
        inject,
    }
}

pub(super) const FAULTS: [Fault; 25] = [
    fault("kill", 4, kill),
    fault("kill of all", 1, kill_all),
    fault("power cut", 3, power_cut),
    fault("power cut of all", 2, power_cut_all),
    fault("clean stop", 2, clean_stop),
    fault("pause", 3, pause),
    fault("one-way cut", 4, one_way_cut),
    fault("cut from the quorum", 4, cut_from_quorum),
    fault("isolation", 2, isolation),
    fault("bad weather", 2, unreliable_network),
    fault("stranded messages", 3, |cluster, _| {
        cluster.deliver_stale_duplicates()
    }),
    fault("quorum outage", 1, quorum_outage),
    fault("needless fencing", 2, needless_fencing),
    fault("slow disk", 2, slow_disk),
    fault("stuck disk", 2, stuck_disk),
    fault("full disk", 2, full_disk),
    fault("failing disk", 2, failing_disk),
    fault("wiped disk", 3, wiped_disk),
    fault("deleted folder", 3, deleted_folder),
    fault("missing data folder", 3, missing_data_folder),
    fault("damaged segment", 3, damage_faults::damaged_segment),
    fault(
        "damage to several replicas",
        3,
        damage_faults::damaged_replicas,
    ),
    fault("removed segment", 2, damage_faults::removed_segment),
    fault("lost side file", 2, damage_faults::lost_side_file),
    fault("damaged journal", 2, damage_faults::damaged_journal),
];

impl Cluster {
    /// Injects random faults for `duration`. Each run leaves some kinds out, so that the others
    /// overlap more often.
    pub async fn inject_faults(self: &Rc<Self>, duration: Duration) {
        let kinds = FAULTS.iter().filter(|_| self.chance(0.6));
        let mut weighted: Vec<_> = kinds
            .flat_map(|fault| std::iter::repeat_n(fault, fault.weight))
            .collect();
        weighted.push(&FAULTS[0]);
        let fault_chance = pick(&mut self.rng(), [0.0, 0.0, 0.005, 0.02]);
        self.network.fault_chance.set(fault_chance);
        self.quorum
            .image_lag
            .set(pick(&mut self.rng(), [2, 30, 400]));
        let end = self.now() + duration;
        let pace = pick(&mut self.rng(), [400, 800, 1600]);
        while self.now() < end {
            self.sleep(self.some_millis(0..=pace)).await;
            let Fault { name, inject, .. } = *weighted[self.rng().usize(..weighted.len())];
            let target = self.target();
            if inject(self, target) {
                self.trace(format_args!("FAULT {name}: {target:?}"));
                self.count(name, 1);
            }
        }
        self.sleep(self.some_millis(0..=500)).await;
    }

    /// Picks a random replica, favouring the leader.
    fn target(&self) -> Target {
        let topic = self.rng().usize(self.topics());
        let partition = self.committed(topic);
        let any = partition.replicas[self.rng().usize(..partition.replicas.len())];
        let node = partition.leader.filter(|_| self.chance(0.4)).unwrap_or(any);
        let longest = pick(&mut self.rng(), [100, 1200, 2500]);
        Target {
            topic,
            node,
            lasts: self.some_millis(5..=longest),
        }
    }

    /// Whether this run allows a fault to take what `nodes` have of `topics`.
    pub fn may_lose(&self, topics: impl IntoIterator<Item = usize>, nodes: &[NodeId]) -> bool {
        self.plan.may_exceed_guarantees
            || topics.into_iter().all(|topic| self.can_spare(topic, nodes))
    }

    /// Whether this run allows a fault to take what `nodes` haven't synced.
    fn may_lose_cache(&self, nodes: &[NodeId]) -> bool {
        let is_lazy = |topic: &usize| self.plan.topics[*topic].flush != Flush::Always;
        self.may_lose(self.topics().filter(is_lazy), nodes)
    }

    pub fn start_after(self: &Rc<Self>, delay: Duration, node: NodeId) -> bool {
        self.after(delay, move |cluster| cluster.start(node));
        true
    }

    fn inject_disk_fault(
        self: &Rc<Self>,
        target: Target,
        change: impl FnOnce(&mut Behaviour),
    ) -> bool {
        self.node(target.node).drive.configure(change);
        // Most disk faults end before the broker's probe notices them. So the probe's verdict is
        // also drawn at random, right or wrong, and stands until the real probe's next one.
        let verdict = DiskFault::from_byte(self.rng().u8(..=3));
        self.set_verdict(target.node, verdict);
        self.after(target.lasts, move |cluster| {
            cluster.clear_disk_faults(target.node)
        });
        true
    }

    /// Sets what a node believes to be wrong with each of its disks.
    pub fn set_verdict(&self, node: NodeId, verdict: Option<DiskFault>) {
        if let Some(serving) = self.serving(node) {
            for disk in &serving.log_dirs().disks {
                disk.set_fault(verdict);
            }
        }
    }

    pub fn clear_disk_faults(&self, node: NodeId) {
        self.set_verdict(node, None);
        self.node(node)
            .drive
            .configure(|disk| *disk = Behaviour::default());
    }

    pub fn wipe(self: &Rc<Self>, node: NodeId) {
        self.kill(node);
        self.topics().for_each(|topic| self.lose_all(topic, node));
        self.node(node).empty_disk(&self.plan.data_folders());
    }

    pub fn delete_folder(self: &Rc<Self>, topic: usize, node: NodeId) {
        self.kill(node);
        self.lose_all(topic, node);
        let earlier = self.earlier_folders(topic, node);
        for folder in earlier.into_iter().chain(self.folder(topic, node)) {
            self.node(node).drive.delete(folder);
        }
    }
}

fn kill_all(cluster: &Rc<Cluster>, target: Target) -> bool {
    let lasts = || cluster.some_millis(5..=1500);
    quorum_outage(cluster, target)
        && cluster.ids().all(|node| {
            kill(
                cluster,
                Target {
                    node,
                    lasts: lasts(),
                    ..target
                },
            )
        })
}

fn power_cut(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.may_lose_cache(&[node]) && {
        cluster.cut_power(node);
        cluster.start_after(lasts, node)
    }
}

fn power_cut_all(cluster: &Rc<Cluster>, target: Target) -> bool {
    let nodes: Vec<_> = cluster.ids().collect();
    cluster.may_lose_cache(&nodes) && {
        nodes.iter().for_each(|node| cluster.cut_power(*node));
        kill_all(cluster, target)
    }
}

fn clean_stop(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.stop(node);
    let waiting = cluster.clone();
    cluster.spawn(async move {
        waiting
            .until("a node has stopped", || !waiting.is_stopping(node))
            .await;
        waiting.start_after(lasts, node);
    });
    true
}

fn pause(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.pause(node);
    cluster.after(lasts, move |cluster| cluster.resume(node));
    true
}

fn one_way_cut(cluster: &Rc<Cluster>, Target { topic, node, lasts }: Target) -> bool {
    let replicas = cluster.committed(topic).replicas;
    let other = replicas[cluster.rng().usize(..replicas.len())];
    let (from, to) = pick(&mut cluster.rng(), [(node, other), (other, node)]);
    cluster.cut(from, to, lasts, cluster.chance(0.5));
    other != node
}

fn cut_from_quorum(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    let (from, to) = pick(&mut cluster.rng(), [(node, QUORUM), (QUORUM, node)]);
    cluster.cut(from, to, lasts, cluster.chance(0.5));
    true
}

fn isolation(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    let drops = cluster.chance(0.5);
    for other in cluster.ids().chain([QUORUM]) {
        cluster.cut(node, other, lasts, drops);
        cluster.cut(other, node, lasts, drops);
    }
    true
}

fn unreliable_network(cluster: &Rc<Cluster>, target: Target) -> bool {
    let usual = cluster.network.fault_chance.replace(0.15).min(0.02);
    cluster.after(target.lasts, move |cluster| {
        cluster.network.fault_chance.update(|now| now.min(usual))
    });
    true
}

fn quorum_outage(cluster: &Rc<Cluster>, target: Target) -> bool {
    cluster.quorum.down_until.set(cluster.now() + target.lasts);
    true
}

/// The quorum's leader misses a sound node's heartbeats, which the node has no way to notice.
fn needless_fencing(cluster: &Rc<Cluster>, Target { node, .. }: Target) -> bool {
    let epoch = cluster.image().brokers[&node].epoch;
    cluster.commit(&Command::Fence { node, epoch }).is_some()
}

fn slow_disk(cluster: &Rc<Cluster>, target: Target) -> bool {
    cluster.inject_disk_fault(target, |disk| {
        disk.delay = ms(0)..=ms(30);
        disk.sync_delay = ms(20)..=ms(400);
    })
}

fn stuck_disk(cluster: &Rc<Cluster>, target: Target) -> bool {
    cluster.inject_disk_fault(target, |disk| disk.stuck = true)
}

fn full_disk(cluster: &Rc<Cluster>, target: Target) -> bool {
    let capacity = cluster.node(target.node).drive.used_bytes() + cluster.rng().u64(..1500);
    cluster.inject_disk_fault(target, |disk| disk.capacity_bytes = capacity)
}

/// A log that has had an I/O error stays offline until its node is restarted.
fn failing_disk(cluster: &Rc<Cluster>, target: Target) -> bool {
    let node = cluster.node(target.node);
    cluster.may_lose_cache(&[target.node]) && {
        node.has_failing_disk.set(true);
        if cluster.chance(0.5) {
            node.drive.fail_next(Operation::Sync, sim::Fault::Io);
        }
        let odds = pick(&mut cluster.rng(), [0.03, 0.3]);
        cluster.after(target.lasts / 2, move |cluster| {
            if !cluster.is_healing.get() {
                kill(
                    cluster,
                    Target {
                        lasts: ms(10),
                        ..target
                    },
                );
            }
        });
        cluster.inject_disk_fault(target, |disk| disk.error_chance = odds)
    }
}

fn wiped_disk(cluster: &Rc<Cluster>, Target { node, lasts, .. }: Target) -> bool {
    cluster.may_lose(cluster.topics(), &[node]) && {
        cluster.wipe(node);
        cluster.start_after(lasts, node)
    }
}

fn deleted_folder(cluster: &Rc<Cluster>, Target { topic, node, lasts }: Target) -> bool {
    cluster.may_lose([topic], &[node]) && {
        cluster.delete_folder(topic, node);
        cluster.start_after(lasts, node)
    }
}

/// The node starts without one of its secondary data folders, and later with it again.
fn missing_data_folder(cluster: &Rc<Cluster>, target: Target) -> bool {
    let node = target.node;
    let lasts = ms(10);
    let restart = move |cluster: &Rc<Cluster>| kill(cluster, Target { lasts, ..target });
    cluster.plan.folders > 1 && {
        let missing = cluster.rng().usize(1..cluster.plan.folders);
        cluster.node(node).missing_folder.set(Some(missing));
        cluster.after(target.lasts, move |cluster| {
            if cluster.node(node).missing_folder.take().is_some() {
                restart(cluster);
            }
        });
        restart(cluster)
    }
}
