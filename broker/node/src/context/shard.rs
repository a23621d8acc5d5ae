//! The state of one shard.

use std::cell::{Cell, RefCell};
use std::fmt::Arguments;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use async_lock::Semaphore;
use event_listener::Event;
use penstock_config::Config;
use penstock_engine::format::Scratch;
use penstock_metadata::NodeId;
use rustc_hash::FxHashMap;

use super::node::Node;
use super::usage::Usage;
use super::warnings::WarningLimiter;
use super::watermark_requests::WatermarkRequests;
use crate::connection::{Budget, Closing};
use crate::coordinator::{Coordinators, PeerTransport};
use crate::env::{Env, Transport};
use crate::mailbox::{Mailboxes, ShardId, ShardSender};
use crate::notify::Notify;
use crate::partition::{Refusals, Replicas};
use crate::peer_message::PeerMessage;
use crate::view::View;

/// The threads for heavy computing share the shard's core, so a flood of logins may use only this
/// many of them.
const MAX_BLOCKING_JOBS: usize = 1;

/// Carries a shard's peer messages: through its mailbox to this node, and over its transport to
/// others.
struct ShardPeerTransport<E: Env> {
    me: NodeId,
    here: ShardId,
    mailboxes: Mailboxes<Context<E>>,
    transport: Rc<E::Transport>,
}

impl<E: Env> PeerTransport for ShardPeerTransport<E> {
    fn send(&self, to: NodeId, message: PeerMessage) {
        if to == self.me {
            self.mailboxes
                .send(self.here, move |context| context.route(message));
        } else {
            self.transport.send_peer_message(to, message);
        }
    }
}

/// Names a wait that a fetch on one shard has asked of another.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct WaitId {
    shard: ShardId,
    serial: u64,
}

/// A shard's handle to the view. The `Rc` lets a request clone it without touching the `Arc`'s
/// counter, which cores share.
pub type LocalView = Rc<Arc<View>>;

/// One shard's state. Only its own thread touches it.
pub struct Context<E: Env> {
    pub node: Arc<Node<E>>,
    pub shard_sender: ShardSender<Context<E>>,
    pub partitions: Replicas<E>,
    pub coordinators: Coordinators<E>,
    pub budget: Rc<Budget>,
    pub scratch: RefCell<Scratch>,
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
    blocking_jobs: Semaphore,
    last_wait: Cell<u64>,
    warnings: WarningLimiter,
}

impl<E: Env> Context<E> {
    pub fn new(
        node: Arc<Node<E>>,
        shard_sender: ShardSender<Context<E>>,
        partitions: Replicas<E>,
    ) -> Context<E> {
        let share = node
            .config
            .queued_max_request_bytes
            .div_ceil(shard_sender.mailboxes.shards().len());
        let peer_transport = Box::new(ShardPeerTransport {
            me: node.id,
            here: shard_sender.here,
            mailboxes: shard_sender.mailboxes.clone(),
            transport: partitions.shared.transport.clone(),
        });
        Context {
            budget: Rc::new(Budget::new(share)),
            usage: Usage::new(node.config.metrics_listener.is_some()),
            watermark_requests: WatermarkRequests::default(),
            blocking_jobs: Semaphore::new(MAX_BLOCKING_JOBS),
            scratch: RefCell::new(Scratch::with_limit(node.config.max_decompressed_bytes)),
            coordinators: Coordinators::new(
                &partitions.shared,
                shard_sender.here,
                peer_transport,
                &node.config,
                node.env.random_uuid().as_u64_pair().0,
            ),
            node,
            shard_sender,
            partitions,
            waits: RefCell::default(),
            producer_ids: RefCell::default(),
            refusals: RefCell::default(),
            view: RefCell::default(),
            published_version: Cell::default(),
            published: Event::new(),
            last_wait: Cell::default(),
            warnings: WarningLimiter::default(),
        }
    }

    pub fn env(&self) -> &E {
        &self.node.env
    }

    pub fn transport(&self) -> &Rc<E::Transport> {
        &self.partitions.shared.transport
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

    /// Runs the computing of a TLS handshake or a SASL login off the shard's thread.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Closing> {
        let _permit = self.blocking_jobs.acquire().await;
        self.env().run_blocking(work).await.ok_or(Closing::Gone)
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
    ) -> impl Future<Output = T> + Unpin + use<E, T, F, W>
    where
        W: FnOnce(Rc<Context<E>>) -> F + Send + 'static,
    {
        let (reply_handle, answer) = self.shard_sender.reply_channel();
        self.shard_sender.send(shard, move |there| {
            let work = work(there.clone());
            let replier = there.clone();
            there
                .env()
                .spawn(async move { replier.shard_sender.answer(reply_handle, work.await) });
        });
        answer
    }

    /// Logs a warning that clients can cause at will, unless there have been too many this second.
    pub fn warn_rate_limited(&self, warning: Arguments<'_>) {
        self.warnings.warn(self.env().now(), warning);
    }
}
