//! Starts, pauses, stops and kills the real broker on a simulated machine.

use std::path::PathBuf;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::Waker;

use futures_channel::mpsc::{UnboundedReceiver, unbounded};
use penstock_auth::Security;
use penstock_metadata::{Image, NodeId};
use penstock_node::lifecycle::{Broker, Identity, Setup, Stopped, on_every_shard};
use penstock_node::partition::LogDirs;
use penstock_quorum::liveness::Event;
use send_wrapper::SendWrapper;
use uuid::Uuid;

use super::cluster::Cluster;
use super::ms;
use super::plan::partition_id;
use super::session::Session;
use super::state::env::{Context, Parts, Replica, SimEnv};
use super::state::node::Process;

/// A process that takes requests.
pub(super) struct Serving(Rc<Process>);

impl Serving {
    pub fn shards(&self) -> &[Rc<Context>] {
        self.0.shards.get().expect("it serves")
    }

    pub fn log_dirs(&self) -> &LogDirs {
        &self.shards()[0].node.log_dirs
    }

    /// Accepts a client's connection, on any shard.
    pub fn accept(&self, cluster: &Cluster) -> Session {
        let shard = cluster.rng().usize(..self.shards().len());
        Session::accept(&self.shards()[shard])
    }
}

impl Cluster {
    pub fn serving(&self, node: NodeId) -> Option<Serving> {
        let process = self.node(node).process()?;
        (process.shards.get().is_some() && !process.is_closing.get()).then_some(Serving(process))
    }

    pub fn replica(&self, topic: usize, node: NodeId) -> Option<Rc<Replica>> {
        let serving = self.serving(node)?;
        let mut shards = serving.shards().iter();
        shards.find_map(|shard| shard.partitions.get(partition_id(topic)).ok())
    }

    /// Runs `handle` on a node now, or when it resumes if it is paused. Does nothing if the node
    /// isn't serving.
    pub fn on_node(
        self: &Rc<Self>,
        node: NodeId,
        handle: impl FnOnce(&Rc<Cluster>, &Serving) + 'static,
    ) {
        let Some(serving) = self.serving(node) else {
            return;
        };
        if let Some(paused) = &mut *serving.0.tasks.paused.borrow_mut() {
            let cluster = self.clone();
            return paused
                .arrivals
                .push(Box::new(move || cluster.on_node(node, handle)));
        }
        handle(self, &serving);
    }

    pub fn take_image(&self, node: NodeId, image: Arc<Image>) {
        if let Some(process) = self.node(node).process()
            && process.image_version.get() < Some(image.version)
        {
            self.trace(format_args!("node {node} has image {}", image.version));
            process.image_version.set(Some(image.version));
            let _ = process.images.unbounded_send(image);
        }
    }

    /// Starts a broker on a node, unless one is running.
    pub fn start(self: &Rc<Self>, id: NodeId) {
        let node = self.node(id);
        if node.is_running() {
            return;
        }
        let (publish, images) = unbounded();
        let process = Rc::new(Process::new(self.process_tasks(), publish));
        node.process.replace(Some(process.clone()));
        node.starts.update(|starts| starts + 1);
        node.has_power.set(true);
        self.publish(id);
        let env = SimEnv::new(Parts {
            node: id,
            run: Rc::downgrade(self) as Weak<Cluster>,
            tasks: process.tasks.clone(),
            clock: self.clock.clone(),
            drive: node.drive.clone(),
        });
        let setup = self.setup(id, images);
        self.trace(format_args!("node {id} starts {} shards", setup.shards));
        self.count("starts with several shards", usize::from(setup.shards > 1));
        process.tasks.clone().spawn(async move {
            let broker = Broker::start(env, setup)
                .await
                .expect("a start waits, and doesn't fail");
            let shards = on_every_shard(&broker.mailboxes, async |shard| SendWrapper::new(shard));
            let shards = Vec::from_iter(shards.await.into_iter().map(SendWrapper::take));
            process.shards.get_or_init(|| shards);
            process.broker.replace(Some(broker));
        });
    }

    fn setup(&self, id: NodeId, images: UnboundedReceiver<Arc<Image>>) -> Setup {
        let node = self.node(id);
        let mut config = self.plan.config.clone();
        config.node_id = id.0;
        let shards = self.rng().usize(self.plan.shards.clone());
        // The plan has each shard's share of the throttle.
        config.replica_catch_up_rate = config
            .replica_catch_up_rate
            .map(|rate| rate * shards as u64);
        let mut present = Vec::from_iter(self.plan.data_folders().into_iter().map(PathBuf::from));
        let missing = Vec::from_iter(node.missing_folder.get().map(|place| present.remove(place)));
        let mut tuning = self.plan.tuning.clone();
        // Simulated logs are never busy enough to write behind, so half the starts force it.
        if self.rng().bool() {
            tuning.store.write_behind_rate = 0;
        }
        Setup {
            security: Arc::new(Security::load(&config.security).expect("it names no file")),
            config,
            identity: Identity {
                incarnation: Uuid::from_u128(node.starts.get().into()),
                directory_id: Uuid::from_u128(node.directory_id.get()),
                clean_epoch: node.clean_epoch.get(),
                endpoints: Vec::new(),
            },
            log_dirs: LogDirs::new(present, missing),
            shards,
            tuning,
            images,
        }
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
            process.tasks.paused.borrow_mut().get_or_insert_default();
        }
    }

    pub fn resume(self: &Rc<Self>, id: NodeId) {
        let process = self.node(id).process();
        let Some(paused) = process.and_then(|process| process.tasks.paused.take()) else {
            return;
        };
        paused.tasks.into_iter().for_each(Waker::wake);
        let arrive = || paused.arrivals.into_iter().for_each(|arrival| arrival());
        if self.chance(0.5) {
            arrive();
        } else {
            self.after(ms(0), |_| arrive());
        }
    }

    /// Stops a broker cleanly, as SIGTERM does. The process ends by itself, unless its disk is
    /// stuck.
    pub fn stop(self: &Rc<Self>, id: NodeId) {
        let Some(Serving(process)) = self.serving(id) else {
            return;
        };
        let Some(mut broker) = process.broker.take() else {
            return;
        };
        let cluster = self.clone();
        process.tasks.spawn(async move {
            if broker.stop(|| ()).await == Stopped::Clean {
                cluster.count("clean stops finished", 1);
                cluster.node(id).clean_epoch.set(Some(broker.node.epoch));
            }
            cluster.kill(id);
        });
    }

    /// Closes a stopping node's connections after a short delay. Nothing reaches it afterwards.
    pub async fn close_connections(self: Rc<Self>, id: NodeId) {
        self.sleep(self.some_millis(0..=20)).await;
        self.topics().for_each(|topic| self.sample(topic, id));
        if let Some(Serving(process)) = self.serving(id) {
            process.is_closing.set(true);
        }
    }

    pub fn is_stopping(&self, id: NodeId) -> bool {
        let process = self.node(id).process();
        process.is_some_and(|it| it.shards.get().is_some() && it.broker.borrow().is_none())
    }

    fn end_process(&self, id: NodeId) {
        self.trace(format_args!("node {id} is down"));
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
}
