//! What a request can reach from the shard that it arrived on.

mod usage;
mod watermarks;

use std::cell::{Cell, RefCell};
use std::fmt::Arguments;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use event_listener::Event;
use penstock_auth::{Meters, Security};
use penstock_config::Config;
use penstock_engine::disk::{Clock, CompioDisk};
use penstock_engine::format::Scratch;
use penstock_metadata::{Command, Image, NodeId, Outcome};
use penstock_quorum::{ControllerHandle, QuorumState};
use rustc_hash::FxHashMap;
use uuid::Uuid;

pub use self::usage::{Kind, Tally, Usage};
use self::watermarks::Inquiries;
use crate::connection::{Aside, Budget, Census, Connection};
use crate::coordinator::{Coordinators, PeerMessage, PeerTransport};
use crate::failure::Failure;
use crate::mailbox::{Mailboxes, ShardId, ShardSender};
use crate::notify::Notify;
use crate::partition::{LogDirs, Partitions, Refusals};
use crate::peer::Links;
use crate::view::View;

/// Clients can cause log lines, so a shard writes at most this many of them a second.
const COMPLAINTS_PER_SECOND: u32 = 200;

pub const STUCK_AFTER_SECONDS: u64 = 5;

/// What the shards of a node share. Producing and fetching change only the meters of quotas.
pub struct Node {
    pub id: NodeId,
    /// This incarnation's broker epoch.
    pub epoch: i64,
    pub config: Config,
    pub log_dirs: Arc<LogDirs>,
    pub controller: ControllerHandle,
    pub security: Arc<Security>,
    pub meters: Meters,
    pub census: Arc<Census>,
    pub fetch_session_slots: AtomicUsize,
    /// Set once leadership has been handed over, so that no heartbeat makes the broker active again.
    pub is_stopping: AtomicBool,
    /// When the image that is being published came, in seconds from `started`, or `u64::MAX`.
    publishing_since: AtomicU64,
    started: Instant,
    /// When each shard last showed that it runs, in seconds from `started`.
    pulses: Vec<AtomicU64>,
}

impl Node {
    pub fn new(
        (config, security): (Config, Arc<Security>),
        log_dirs: LogDirs,
        epoch: i64,
        controller: ControllerHandle,
        shards: usize,
    ) -> Node {
        let (id, pulses) = (
            NodeId(config.node_id),
            (0..shards).map(|_| AtomicU64::new(0)).collect(),
        );
        let (meters, census, fetch_session_slots) = Default::default();
        Node {
            id,
            epoch,
            config,
            log_dirs: Arc::new(log_dirs),
            controller,
            security,
            meters,
            census,
            fetch_session_slots,
            is_stopping: AtomicBool::new(false),
            publishing_since: AtomicU64::new(u64::MAX),
            started: Instant::now(),
            pulses,
        }
    }

    pub fn uptime(&self) -> Duration {
        self.started.elapsed()
    }

    pub fn pulse(&self, shard: ShardId) {
        self.pulses[shard.0].store(self.started.elapsed().as_secs(), Relaxed);
    }

    /// Notes that an image is on its way to the shards, or has got there.
    pub fn set_publishing(&self, is_publishing: bool) {
        let since = if is_publishing {
            self.started.elapsed().as_secs()
        } else {
            u64::MAX
        };
        self.publishing_since.store(since, Relaxed);
    }

    /// A broker that has a stuck shard, or can't get its metadata to one, stops its heartbeats, so
    /// that others take its partitions over.
    pub fn is_healthy(&self) -> bool {
        !self.is_stopping.load(Relaxed)
            && !self.is_publisher_stuck()
            && !(0..self.pulses.len()).any(|shard| self.is_stuck(ShardId(shard)))
    }

    pub fn is_stuck(&self, shard: ShardId) -> bool {
        self.is_long_ago(&self.pulses[shard.0])
    }

    pub fn is_publisher_stuck(&self) -> bool {
        self.is_long_ago(&self.publishing_since)
    }

    fn is_long_ago(&self, moment: &AtomicU64) -> bool {
        let now = self.started.elapsed().as_secs();
        now.saturating_sub(moment.load(Relaxed)) > STUCK_AFTER_SECONDS
    }
}

/// Carries a shard's notes: by letter within the node, and by its links beyond.
struct Routes {
    me: NodeId,
    here: ShardId,
    mailboxes: Mailboxes<Context>,
    links: Rc<Links>,
}

impl PeerTransport for Routes {
    fn send(&self, to: NodeId, note: PeerMessage) {
        if to == self.me {
            self.mailboxes
                .send(self.here, move |context| context.route(note));
        } else {
            self.links.send_note(to, &note);
        }
    }
}

/// Names a wait that a fetch on one shard has asked of another.
pub type WaitId = (ShardId, u64);

/// In an `Rc`, so that taking it for a request touches no counter that cores share.
pub type LocalView = Rc<Arc<View>>;

/// One shard's state. Only its own thread touches it.
pub struct Context {
    pub node: Arc<Node>,
    pub shard_sender: ShardSender<Context>,
    pub partitions: Partitions<CompioDisk>,
    pub coordinators: Coordinators<CompioDisk>,
    pub links: Rc<Links>,
    pub budget: Rc<Budget>,
    pub aside: Aside,
    pub scratch: RefCell<Scratch>,
    pub connections: RefCell<slab::Slab<Rc<Connection>>>,
    pub waits: RefCell<FxHashMap<WaitId, Rc<Notify>>>,
    pub producer_ids: RefCell<Range<i64>>,
    /// Batches that were refused before they reached a partition, which has yet to be told.
    pub refusals: RefCell<Refusals>,
    pub usage: Usage,
    inquiries: Inquiries,
    view: RefCell<LocalView>,
    /// The version of the newest image that every shard has.
    settled: Cell<u64>,
    settling: Event,
    last_wait: Cell<u64>,
    complaints: Cell<(Instant, u32)>,
}

impl Context {
    pub fn new(
        node: Arc<Node>,
        shard_sender: ShardSender<Context>,
        partitions: Partitions<CompioDisk>,
        links: Rc<Links>,
    ) -> Context {
        let share = node
            .config
            .queued_max_request_bytes
            .div_ceil(shard_sender.mailboxes.shards().len());
        let peer_transport = Box::new(Routes {
            me: node.id,
            here: shard_sender.here,
            mailboxes: shard_sender.mailboxes.clone(),
            links: links.clone(),
        });
        Context {
            budget: Rc::new(Budget::new(share)),
            usage: Usage::new(node.config.metrics_listener.is_some()),
            inquiries: Inquiries::default(),
            aside: Aside::default(),
            scratch: RefCell::new(Scratch::with_limit(node.config.max_decompressed_bytes)),
            coordinators: Coordinators::new(
                (&partitions.env, shard_sender.here),
                peer_transport,
                &node.config,
                Uuid::new_v4().as_u64_pair().0,
            ),
            node,
            shard_sender,
            partitions,
            links,
            connections: RefCell::default(),
            waits: RefCell::default(),
            producer_ids: RefCell::default(),
            refusals: RefCell::default(),
            view: RefCell::default(),
            settled: Cell::default(),
            settling: Event::new(),
            last_wait: Cell::default(),
            complaints: Cell::new((Instant::now(), 0)),
        }
    }

    pub fn config(&self) -> &Config {
        &self.node.config
    }

    pub fn view(&self) -> LocalView {
        self.view.borrow().clone()
    }

    pub fn set_view(&self, view: Arc<View>) {
        self.view.replace(Rc::new(view));
    }

    /// Notes that every shard has the image with this version.
    pub fn settle(&self, version: u64) {
        self.settled.set(version);
        self.settling.notify(usize::MAX);
    }

    pub fn unix_ms(&self) -> i64 {
        self.partitions.env.disk().unix_ms()
    }

    pub fn next_wait_id(&self) -> WaitId {
        self.last_wait.update(|last| last + 1);
        (self.shard_sender.here, self.last_wait.get())
    }

    /// Runs `work` as a task on a shard, and gives its result. It goes on if the future is dropped.
    pub fn call<T: Send + 'static, F: Future<Output = T> + 'static, W>(
        &self,
        shard: ShardId,
        work: W,
    ) -> impl Future<Output = T> + Unpin + use<T, F, W>
    where
        W: FnOnce(Rc<Context>) -> F + Send + 'static,
    {
        let (reply_handle, answer) = self.shard_sender.expect();
        self.shard_sender.send(shard, move |there| {
            let (there, work) = (there.clone(), work(there.clone()));
            compio::runtime::spawn(
                async move { there.shard_sender.answer(reply_handle, work.await) },
            )
            .detach();
        });
        answer
    }

    /// Commits a command, and waits until a request on any shard would see its effect.
    pub async fn commit(&self, command: Command) -> Result<Outcome, Failure> {
        let ((reply_handle, answer), mailboxes) = (
            self.shard_sender.expect(),
            self.shard_sender.mailboxes.clone(),
        );
        self.node
            .controller
            .submit(command, move |done| mailboxes.answer(reply_handle, done));
        let (outcome, version) = answer.await?;
        // Producer ids need nothing of the shards.
        while self.settled.get() < version && !matches!(outcome, Outcome::ProducerIds(_)) {
            self.settling.listen().await;
        }
        Ok(outcome)
    }

    /// Takes a note that has reached this node to the shard that it is for.
    pub fn route(&self, note: PeerMessage) {
        let shard = match &note {
            PeerMessage::Inquiry(from, partitions) => {
                return self.answer_inquiry(*from, partitions);
            }
            PeerMessage::Watermarks(to, found) => return self.take_watermarks(*to, found.clone()),
            PeerMessage::Answer(to, _) => self.shard_sender.mailboxes.shards().nth(to.shard),
            PeerMessage::Call(call) => {
                let (id, view) = (call.partition, self.view());
                let place = (view.route_by_id(id.topic)).and_then(|route| route.locate(id.index));
                place.ok().map(|(owner, _)| owner)
            }
        };
        match shard {
            Some(shard) => self.shard_sender.send(shard, move |there| {
                there.coordinators.receive(&there.partitions, note)
            }),
            None => self.coordinators.refuse(&note),
        }
    }

    /// Asks the quorum's leader how the quorum stands, after this change to its voters.
    pub async fn consult(
        &self,
        change: Option<(NodeId, Uuid, bool)>,
    ) -> Result<QuorumState, Failure> {
        let ((reply_handle, answer), mailboxes) = (
            self.shard_sender.expect(),
            self.shard_sender.mailboxes.clone(),
        );
        (self.node.controller).consult(change, move |done| mailboxes.answer(reply_handle, done));
        answer
            .await?
            .map_err(|refusal| Failure::InvalidRequest(refusal.to_string()))
    }

    /// Waits for an image that has all that was committed before the call.
    pub async fn catch_up(&self) -> Result<Arc<Image>, Failure> {
        let version = self.consult(None).await?.version;
        let caught_up = self.await_image(|image| image.version >= version);
        let patience = Duration::from_secs(STUCK_AFTER_SECONDS);
        compio::time::timeout(patience, caught_up)
            .await
            .map_err(|_| Failure::TimedOut)
    }

    /// Waits for an image that meets `condition`, and that every shard has.
    pub async fn await_image(&self, condition: impl Fn(&Image) -> bool) -> Arc<Image> {
        let mut image = self.view().image.clone();
        while !condition(&image) {
            self.settling.listen().await;
            image = self.view().image.clone();
        }
        while self.settled.get() < image.version {
            self.settling.listen().await;
        }
        image
    }

    /// Logs something that a client did wrong.
    pub fn complain(&self, complaint: Arguments<'_>) {
        let (mut since, mut count) = self.complaints.get();
        if since.elapsed() >= Duration::from_secs(1) {
            (since, count) = (Instant::now(), 0);
        }
        self.complaints.set((since, count.saturating_add(1)));
        if count < COMPLAINTS_PER_SECOND {
            tracing::warn!("{complaint}");
        } else if count == COMPLAINTS_PER_SECOND {
            tracing::warn!("too many bad requests: logging no more of them for a second");
        }
    }
}
