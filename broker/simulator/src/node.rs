//! A machine, and the broker's process on it, which starts and stops as `server` has it do.

use std::future::poll_fn;
use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};

use futures_util::future::{LocalBoxFuture, join_all};
use penstock_engine::Store;
use penstock_engine::disk::sim::{SimDisk, SimFile};
use penstock_metadata::{Command, Image, NodeId, Outcome, PartitionChange, Registration};
use penstock_node::coordinator::{Coordinators, PeerMessage, PeerTransport};
use penstock_node::mailbox::ShardId;
use penstock_node::partition::{LogDirs, Partition, Partitions, ShardEnv, Transport};
use penstock_quorum::liveness::Event;
use penstock_replication::{Credits, Envelope, Lane, Records};
use uuid::Uuid;

use super::cluster::Cluster;
use super::ms;
use super::plan::partition_id;
use super::quorum::HEARTBEAT_INTERVAL;
use super::state::node::Process;

/// A process that takes requests.
pub(super) struct Serving(Rc<Process>);

impl Serving {
    pub fn coordinators(&self) -> Option<&Coordinators<SimDisk>> {
        self.0.coordinators.get()
    }
}

impl std::ops::Deref for Serving {
    type Target = Partitions<SimDisk>;

    fn deref(&self) -> &Partitions<SimDisk> {
        self.0.partitions.get().expect("it serves")
    }
}

impl Cluster {
    pub fn partitions(&self, node: NodeId) -> Option<Serving> {
        let process = self.node(node).process()?;
        (process.partitions.get().is_some() && !process.is_closing.get())
            .then_some(Serving(process))
    }

    pub fn replica(&self, topic: usize, node: NodeId) -> Option<Rc<Partition<SimDisk>>> {
        self.partitions(node)?.get(partition_id(topic)).ok()
    }

    /// Has a node handle something that has arrived, as soon as it isn't paused.
    pub fn on_node(
        self: &Rc<Self>,
        node: NodeId,
        handle: impl FnOnce(&Rc<Cluster>, &Partitions<SimDisk>) + 'static,
    ) {
        let Some(serving) = self.partitions(node) else {
            return;
        };
        if let Some(held_up) = &mut *serving.0.held_up.borrow_mut() {
            let cluster = self.clone();
            return held_up
                .arrivals
                .push(Box::new(move || cluster.on_node(node, handle)));
        }
        handle(self, &serving);
    }

    /// Starts a task that is paused and killed with the node's process.
    pub fn spawn_on(&self, node: NodeId, mut work: LocalBoxFuture<'static, ()>) {
        let Some(process) = self.node(node).process() else {
            return;
        };
        let gate = process.clone();
        let task = self.task(poll_fn(move |task| {
            if let Some(held_up) = &mut *gate.held_up.borrow_mut() {
                held_up.tasks.push(task.waker().clone());
                return Poll::Pending;
            }
            work.as_mut().poll(task)
        }));
        let mut tasks = process.tasks.borrow_mut();
        tasks.retain(|task| !task.is_finished());
        tasks.push(task);
    }

    pub fn take_image(&self, node: NodeId, image: Arc<Image>) {
        let process = self.node(node).process();
        if let Some(process) =
            process.filter(|process| process.image.borrow().version <= image.version)
        {
            process.image.replace(image);
            process.image_changed.notify_one();
        }
    }

    /// Does nothing to a node that is running.
    pub fn start(self: &Rc<Self>, id: NodeId) {
        let node = self.node(id);
        if node.is_running() {
            return;
        }
        self.note(format_args!("node {id} starts"));
        let process = Rc::new(Process::default());
        node.process.replace(Some(process.clone()));
        node.starts.update(|starts| starts + 1);
        node.has_power.set(true);
        self.publish(id);
        self.spawn_on(id, Box::pin(self.clone().live(id, process)));
    }

    pub fn kill(self: &Rc<Self>, id: NodeId) {
        if self.node(id).is_running() {
            self.end_process(id);
            self.after(ms(1), move |cluster| {
                cluster.observe(Event::Disconnected(id))
            });
        }
    }

    pub fn cut_power(&self, id: NodeId) {
        self.end_process(id);
        self.node(id).has_power.set(false);
        self.lose_unsynced(id);
        self.topics().for_each(|topic| self.lose_hints(topic, id));
        self.node(id).drive.cut_power();
    }

    pub fn pause(&self, id: NodeId) {
        if let Some(process) = self.node(id).process() {
            process.held_up.borrow_mut().get_or_insert_default();
        }
    }

    pub fn resume(self: &Rc<Self>, id: NodeId) {
        let Some(held_up) = self
            .node(id)
            .process()
            .and_then(|process| process.held_up.take())
        else {
            return;
        };
        held_up.tasks.into_iter().for_each(Waker::wake);
        let arrive = || held_up.arrivals.into_iter().for_each(|arrival| arrival());
        if self.chance(0.5) {
            arrive();
        } else {
            self.after(ms(0), |_| arrive());
        }
    }

    /// As SIGTERM does. The process ends by itself, unless its disk is stuck.
    pub fn stop(self: &Rc<Self>, id: NodeId) {
        let Some(serving) = self
            .partitions(id)
            .filter(|serving| !serving.0.is_stopping.replace(true))
        else {
            return;
        };
        let cluster = self.clone();
        let stop = async move {
            let (deadline, epoch) = (cluster.now() + ms(150), serving.env.broker_epoch);
            while !serving.prepare_to_leave() && cluster.now() < deadline {
                cluster.sleep(ms(10)).await;
            }
            let handed_over = cluster.propose(id, Command::ShutDown { node: id, epoch });
            cluster.within(ms(500), handed_over).await;
            cluster.sleep(cluster.some_millis(0..=20)).await;
            cluster.topics().for_each(|topic| cluster.sample(topic, id));
            serving.0.is_closing.set(true);
            if let Some(coordinators) = serving.coordinators() {
                coordinators.resign();
            }
            if serving.close().await && serving.has_never_failed() {
                cluster.count("clean stops finished", 1);
                cluster.node(id).clean_epoch.set(Some(epoch));
            }
            cluster.kill(id);
        };
        self.spawn_on(id, Box::pin(stop));
    }

    pub fn is_stopping(&self, id: NodeId) -> bool {
        self.node(id)
            .process()
            .is_some_and(|process| process.is_stopping.get())
    }

    fn end_process(&self, id: NodeId) {
        self.note(format_args!("node {id} is down"));
        let node = self.node(id);
        self.topics().for_each(|topic| self.sample(topic, id));
        node.forget_process();
        node.drive.kill();
        let failed_syncs = node.drive.counts().failed_syncs;
        if node.failed_syncs_seen.replace(failed_syncs) < failed_syncs {
            self.count("processes with a failed sync", 1);
            self.lose_unsynced(id);
        }
        self.topics().for_each(|topic| self.expose_tail(topic, id));
    }

    async fn live(self: Rc<Self>, id: NodeId, process: Rc<Process>) {
        let epoch = self.register(id, &process).await;
        let mut config = self.plan.config.clone();
        config.node_id = id.0;
        let beating = (self.clone(), process.clone());
        self.spawn_on(
            id,
            Box::pin(async move {
                loop {
                    beating
                        .0
                        .heartbeat(id, epoch, beating.1.image.borrow().version);
                    beating.0.sleep(HEARTBEAT_INTERVAL).await;
                }
            }),
        );

        let mut roots = Vec::from_iter(self.plan.data_folders().into_iter().map(PathBuf::from));
        let missing = self.node(id).missing_folder.get();
        let missing = Vec::from_iter(missing.map(|place| roots.remove(place)));
        let mut limits = penstock_node::shard::store_config(&config, roots.len());
        // Simulated logs are too small to be written back in pieces of the usual size.
        limits.piece_bytes = 512.try_into().expect("not zero");
        // Nor are they ever busy enough to write behind.
        if self.rng().bool() {
            limits.write_behind_rate = 0;
        }
        let drive = &self.node(id).drive;
        let open = |root: &PathBuf| Store::new(drive.attach(), root.clone(), limits.clone());
        let stores = join_all(roots.iter().map(open)).await;
        let transport = Box::new(SimTransport {
            cluster: Rc::downgrade(&self),
            node: id,
            epoch,
        });
        let log_dirs = Arc::new(LogDirs::new(roots.clone(), missing));
        let mut env = ShardEnv::new(stores, log_dirs, transport, &config, 1, epoch);
        (env.limits.push_bytes, env.limits.window_bytes) =
            (self.plan.push_bytes, self.plan.window_bytes);
        env.credits = Credits::new(self.plan.credit_bytes, self.plan.credit_bytes);
        let partitions = Partitions::new(env);
        let (env, image) = (partitions.env.clone(), process.image.borrow().clone());
        self.spawn_on(id, Box::pin(async move { env.run().await }));
        let listings = roots.iter().map(|root| drive.names(root)).collect();
        partitions.sweep(listings, image.clone()).await;
        // As in a real start, the first image is the one that the folders were judged by.
        let mut first = Some(image);

        let partitions = process.partitions.get_or_init(|| partitions);
        self.spawn_on(id, Box::pin(self.clone().apply_retention(id)));
        self.spawn_on(id, Box::pin(self.clone().compact(id)));
        self.spawn_on(id, Box::pin(self.clone().scrub(id)));
        self.spawn_on(id, Box::pin(self.clone().observe_health(id)));
        while !process.is_closing.get() {
            let image = (first.take()).unwrap_or_else(|| process.image.borrow().clone());
            if process.view.borrow().loses_replicas(id, &image) {
                partitions.delete_missing(&image).await;
                if process.is_closing.get() {
                    return;
                }
            }
            let view = process.view.borrow().advance(image, &config, 1);
            self.note(format_args!("node {id} has image {}", view.image.version));
            partitions.adopt(ShardId(0), &view, &process.view.borrow());
            if self.plan.has_groups {
                let new = || {
                    let (cluster, node) = (Rc::downgrade(&self), id);
                    let peer_transport = Box::new(SimTransport {
                        cluster,
                        node,
                        epoch,
                    });
                    Coordinators::new(
                        &partitions.env,
                        ShardId(0),
                        peer_transport,
                        &config,
                        self.rng().u64(..),
                    )
                };
                let coordinators = process.coordinators.get_or_init(new);
                coordinators.update(partitions, &view.image);
            }
            let version = view.image.version;
            process.view.replace(view);
            process
                .image_changed
                .until(|| process.image.borrow().version > version)
                .await;
        }
    }

    async fn register(self: &Rc<Self>, id: NodeId, process: &Process) -> i64 {
        let node = self.node(id);
        process.image_changed.notified().await;
        loop {
            let registration = Registration {
                incarnation: Uuid::from_u128(node.starts.get().into()),
                clean_epoch: node.clean_epoch.get(),
                directory_id: Uuid::from_u128(node.directory_id.get()),
                ..Registration::after(&process.image.borrow(), id)
            };
            let outcome = self.propose(id, Command::RegisterBroker(registration));
            if let Some(Ok(Outcome::Registered { broker_epoch })) =
                self.within(ms(500), outcome).await
            {
                process
                    .image_changed
                    .until(|| process.image.borrow().version >= broker_epoch as u64)
                    .await;
                return broker_epoch;
            }
            self.sleep(ms(100)).await;
        }
    }
}

struct SimTransport {
    cluster: Weak<Cluster>,
    node: NodeId,
    epoch: i64,
}

impl SimTransport {
    fn cluster(&self) -> Rc<Cluster> {
        self.cluster.upgrade().expect("the run isn't over")
    }
}

impl PeerTransport for SimTransport {
    fn send(&self, to: NodeId, note: PeerMessage) {
        self.cluster().send_note(self.node, to, note);
    }
}

impl Transport<SimFile> for SimTransport {
    fn send(&self, to: NodeId, lane: Lane, envelope: Envelope, records: Records<SimFile>) {
        self.cluster().send(to, lane, envelope, records);
    }

    fn propose(&self, change: PartitionChange) {
        let (node, epoch, changes) = (self.node, self.epoch, vec![change]);
        drop(self.cluster().propose(
            node,
            Command::ChangePartitions {
                node,
                epoch,
                changes,
            },
        ));
    }

    fn spawn(&self, task: LocalBoxFuture<'static, ()>) {
        self.cluster().spawn_on(self.node, task);
    }
}
