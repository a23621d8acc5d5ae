//! The state of one shard, and how it reaches the other shards and brokers.

use std::cell::{Cell, RefCell};
use std::fmt::Arguments;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use event_listener::Event;
use penstock_config::Config;
use penstock_engine::disk::{Clock, CompioDisk};
use penstock_engine::format::Scratch;
use penstock_metadata::NodeId;
use rustc_hash::FxHashMap;
use uuid::Uuid;

use super::node::Node;
use super::usage::Usage;
use super::watermark_requests::WatermarkRequests;
use crate::connection::{BlockingLimiter, Budget, Connection};
use crate::coordinator::{Coordinators, PeerMessage, PeerTransport};
use crate::mailbox::{Mailboxes, ShardId, ShardSender};
use crate::notify::Notify;
use crate::partition::{Partitions, Refusals};
use crate::peer::Links;
use crate::view::View;

/// Clients can cause log lines, so a shard writes at most this many of them a second.
const WARNINGS_PER_SECOND: u32 = 200;

/// Carries a shard's peer messages: through its mailbox to this node, and over links to others.
struct ShardPeerTransport {
    me: NodeId,
    here: ShardId,
    mailboxes: Mailboxes<Context>,
    links: Rc<Links>,
}

impl PeerTransport for ShardPeerTransport {
    fn send(&self, to: NodeId, note: PeerMessage) {
        if to == self.me {
            self.mailboxes
                .send(self.here, move |context| context.route(note));
        } else {
            self.links.send_message(to, &note);
        }
    }
}

/// Names a wait that a fetch on one shard has asked of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WaitId {
    shard: ShardId,
    serial: u64,
}

/// The rate-limited warnings of the current second.
#[derive(Clone, Copy)]
struct WarningWindow {
    since: Instant,
    count: u32,
}

/// A shard's handle to the view. The `Rc` lets a request clone it without touching the `Arc`'s
/// counter, which cores share.
pub type LocalView = Rc<Arc<View>>;

/// One shard's state. Only its own thread touches it.
pub struct Context {
    pub node: Arc<Node>,
    pub shard_sender: ShardSender<Context>,
    pub partitions: Partitions<CompioDisk>,
    pub coordinators: Coordinators<CompioDisk>,
    pub links: Rc<Links>,
    pub budget: Rc<Budget>,
    pub blocking: BlockingLimiter,
    pub scratch: RefCell<Scratch>,
    pub connections: RefCell<slab::Slab<Rc<Connection>>>,
    /// The fetches that wait for records in this shard's partitions.
    pub waits: RefCell<FxHashMap<WaitId, Rc<Notify>>>,
    /// What is left of this shard's block of producer ids.
    pub producer_ids: RefCell<Range<i64>>,
    /// Batches that were refused before they reached a partition, which has yet to be told.
    pub refusals: RefCell<Refusals>,
    pub usage: Usage,
    pub(super) watermark_requests: WatermarkRequests,
    view: RefCell<LocalView>,
    /// The version of the newest image that every shard has.
    pub(super) published_version: Cell<u64>,
    pub(super) published: Event,
    last_wait: Cell<u64>,
    warnings: Cell<WarningWindow>,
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
        let peer_transport = Box::new(ShardPeerTransport {
            me: node.id,
            here: shard_sender.here,
            mailboxes: shard_sender.mailboxes.clone(),
            links: links.clone(),
        });
        Context {
            budget: Rc::new(Budget::new(share)),
            usage: Usage::new(node.config.metrics_listener.is_some()),
            watermark_requests: WatermarkRequests::default(),
            blocking: BlockingLimiter::default(),
            scratch: RefCell::new(Scratch::with_limit(node.config.max_decompressed_bytes)),
            coordinators: Coordinators::new(
                &partitions.env,
                shard_sender.here,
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
            published_version: Cell::default(),
            published: Event::new(),
            last_wait: Cell::default(),
            warnings: Cell::new(WarningWindow {
                since: Instant::now(),
                count: 0,
            }),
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

    pub fn unix_ms(&self) -> i64 {
        self.partitions.env.disk().unix_ms()
    }

    pub fn next_wait_id(&self) -> WaitId {
        self.last_wait.update(|last| last + 1);
        WaitId {
            shard: self.shard_sender.here,
            serial: self.last_wait.get(),
        }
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
        let (reply_handle, answer) = self.shard_sender.reply_channel();
        self.shard_sender.send(shard, move |there| {
            let there = there.clone();
            let work = work(there.clone());
            compio::runtime::spawn(
                async move { there.shard_sender.answer(reply_handle, work.await) },
            )
            .detach();
        });
        answer
    }

    /// Takes a peer message that has reached this node to the shard that it is for.
    pub fn route(&self, note: PeerMessage) {
        let shard = match &note {
            PeerMessage::WatermarksRequest(from, partitions) => {
                return self.answer_watermark_request(*from, partitions);
            }
            PeerMessage::WatermarksResponse(to, found) => {
                return self.receive_watermarks(*to, found.clone());
            }
            PeerMessage::CallResponse(to, _) => self.shard_sender.mailboxes.shards().nth(to.shard),
            PeerMessage::Call(call) => {
                let id = call.partition;
                let view = self.view();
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

    /// Logs a warning that clients can cause at will, unless there have been too many this second.
    pub fn warn_rate_limited(&self, warning: Arguments<'_>) {
        let WarningWindow {
            mut since,
            mut count,
        } = self.warnings.get();
        if since.elapsed() >= Duration::from_secs(1) {
            since = Instant::now();
            count = 0;
        }
        self.warnings.set(WarningWindow {
            since,
            count: count.saturating_add(1),
        });
        if count < WARNINGS_PER_SECOND {
            tracing::warn!("{warning}");
        } else if count == WARNINGS_PER_SECOND {
            tracing::warn!("too many bad requests: logging no more of them for a second");
        }
    }
}
