//! The coordinator of one partition, for one leader epoch.
//!
//! Its state machine changes at once and outputs records, replies and effects. The context writes
//! the records to the partition, and holds the rest until all records before them are committed, so
//! nobody learns of state that a failover could take back. If a write fails, memory may be ahead of
//! the log, so the state machine is thrown away and loaded again.
//!
//! A leader may have been deposed without knowing it. So where there are other replicas, a reply
//! that needs proof of leadership also waits for a batch that was written after its request came.
//! Others, such as those to heartbeats, stop as soon as the partition has cause to doubt.
//!
//! The state machine is changed only through `CoordinatorContext::change`, which sends replies and
//! dispatches effects once its borrow has ended. So their callbacks may call the coordinator, and
//! what such a call releases follows what was due before it.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use penstock_coordinator::state_machine::{
    Output, OutputOf, Producer, Record, StateMachine, Token,
};
use penstock_engine::LeaderEpoch;
use penstock_engine::disk::Clock;
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use rustc_hash::FxBuildHasher;
use slab::Slab;

use super::load::{LoadError, load};
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::{Alarm, Notify};
use crate::partition::{Acks, Replica, SharedState};

const RELOAD_AFTER: Duration = Duration::from_millis(100);
const RELOAD_UNREADABLE_AFTER: Duration = Duration::from_secs(10);
/// The records of one output are one batch, and so atomic, up to this size. Only the tombstones of
/// expired or deleted keys come to more, and those stand alone.
const MAX_BATCH_BYTES: usize = 16 << 20;

/// Takes the response to a request. It is called exactly once, and may call the coordinator.
pub type Respond<R> = Box<dyn FnOnce(R)>;

/// Starts carrying out an effect.
pub(super) type Dispatch<M, E> = Rc<dyn Fn(<M as StateMachine>::Effect, CoordinatorHandle<M, E>)>;

/// Leads back to the state machine that output an effect, for as long as that stays loaded.
pub(super) struct CoordinatorHandle<M: StateMachine, E: Env> {
    context: Rc<CoordinatorContext<M, E>>,
    commits: Rc<Commits>,
}

impl<M: StateMachine, E: Env> CoordinatorHandle<M, E> {
    pub fn is_over(&self) -> bool {
        self.commits.has_failed.get()
    }

    /// Runs a step of the state machine, unless it has been unloaded.
    pub fn act(&self, act: impl FnOnce(&mut M, &mut OutputOf<'_, M>)) {
        if !self.is_over() {
            self.context.step(act);
        }
    }
}

pub(super) struct CoordinatorContext<M: StateMachine, E: Env> {
    pub epoch: LeaderEpoch,
    shared: Rc<SharedState<E>>,
    partition: Rc<Replica<E>>,
    dispatch: Dispatch<M, E>,
    /// `None` while loading.
    loaded: RefCell<Option<Loaded<M>>>,
    /// A load that lasts beyond this may be waiting for followers that it can't reach.
    load_deadline: Cell<Duration>,
    has_ended: Cell<bool>,
    /// Whether `release` is running a callback, further up the stack.
    is_releasing: Cell<bool>,
    notify: Rc<Notify>,
}

struct Loaded<M: StateMachine> {
    coordinator: M,
    write_timeout: Duration,
    /// Keyed by token.
    requests: Slab<PendingRequest<M::Response>>,
    held: VecDeque<HeldReply<M::Response>>,
    effects: VecDeque<HeldEffect<M::Effect>>,
    /// How many batches have been written since the load.
    written: u64,
    /// How many batches must be committed to show that this still leads.
    barrier: u64,
    commits: Rc<Commits>,
}

struct PendingRequest<R> {
    respond: Respond<R>,
    /// The response to give if the state machine is unloaded first.
    if_lost: R,
}

struct HeldReply<R> {
    /// How many batches must be committed before it is sent.
    after: u64,
    token: Token,
    response: R,
}

struct HeldEffect<E> {
    /// How many batches must be committed before it is carried out.
    after: u64,
    effect: E,
}

struct DueReply<R> {
    respond: Respond<R>,
    response: R,
}

/// A reply or an effect that waits for nothing more.
enum Due<R, E> {
    Reply(DueReply<R>),
    Effect(E, Rc<Commits>),
}

/// How many of the written batches are committed. The partition acknowledges them in order.
#[derive(Default)]
struct Commits {
    count: Cell<u64>,
    /// Set when a write fails, and when the state machine is unloaded.
    has_failed: Cell<bool>,
}

impl<M: StateMachine, E: Env> CoordinatorContext<M, E> {
    pub fn new(
        shared: Rc<SharedState<E>>,
        partition: Rc<Replica<E>>,
        epoch: LeaderEpoch,
        dispatch: Dispatch<M, E>,
    ) -> CoordinatorContext<M, E> {
        CoordinatorContext {
            epoch,
            shared,
            partition,
            dispatch,
            loaded: RefCell::new(None),
            load_deadline: Cell::new(Duration::MAX),
            has_ended: Cell::new(false),
            is_releasing: Cell::new(false),
            notify: Rc::default(),
        }
    }

    /// Loads and serves, again after each failed write, until the context is ended.
    pub async fn run(self: Rc<Self>, settings: M::Settings, seed: u64, index: i32) {
        let disk = self.shared.disk();
        let write_timeout = M::write_timeout(&settings);
        for attempt in (0u64..).take_while(|_| !self.has_ended.get()) {
            // No two loads may hand out the same member ids.
            let seed = FxBuildHasher.hash_one((seed, index, self.epoch, attempt));
            self.load_deadline.set(disk.now() + write_timeout);
            let mut coordinator = M::create(settings.clone(), self.epoch, seed);
            match load(&mut coordinator, &self.partition, self.epoch, disk).await {
                Ok(()) if !self.has_ended.get() => self.serve(coordinator, write_timeout).await,
                Ok(()) | Err(LoadError::NotLeading | LoadError::Damaged) => {}
                Err(LoadError::Unreadable(cause)) => {
                    tracing::error!(
                        partition = %format_args!("{}-{index}", M::TOPIC),
                        "can't load the coordinator of {}-{index}: {cause}",
                        M::TOPIC
                    );
                    disk.sleep(RELOAD_UNREADABLE_AFTER).await;
                }
            }
            disk.sleep(RELOAD_AFTER).await;
        }
    }

    pub fn end(&self) {
        self.has_ended.set(true);
        self.unload();
    }

    pub fn inspect<T>(&self, look: impl FnOnce(&M) -> T) -> Option<T> {
        Some(look(&self.loaded.borrow().as_ref()?.coordinator))
    }

    pub fn image_changed(self: &Rc<Self>) {
        self.step(M::topics_changed);
    }

    pub fn submit(self: &Rc<Self>, request: M::Request, respond: Respond<M::Response>) {
        if let Some(failure) = self.refusal() {
            return respond(M::failure(&request, failure.code()));
        }
        let if_lost = M::failure(&request, Failure::NotCoordinator.code());
        self.change(|loaded| {
            let token = Token(loaded.requests.insert(PendingRequest { respond, if_lost }));
            self.apply(loaded, |coordinator, output| {
                coordinator.handle(token, request, output)
            });
        });
    }

    /// Why no request can be taken now, if none can.
    fn refusal(&self) -> Option<Failure> {
        if self.partition.may_be_deposed() {
            Some(Failure::NotCoordinator)
        } else if !self.partition.has_min_isr() && self.partition.open_log().is_some() {
            // A write would fail, and cost a reload.
            Some(Failure::NoCoordinator)
        } else if self.is_serving() {
            None
        } else if self.shared.disk().now() < self.load_deadline.get() {
            // Clients retry here after `CoordinatorLoading`, and look for their coordinator again
            // after `NoCoordinator`.
            Some(Failure::CoordinatorLoading)
        } else {
            Some(Failure::NoCoordinator)
        }
    }

    /// Whether the state machine is loaded, and none of its writes has failed.
    fn is_serving(&self) -> bool {
        let loaded = self.loaded.borrow();
        loaded
            .as_ref()
            .is_some_and(|it| !it.commits.has_failed.get())
    }

    /// Replies share a barrier, and need none if another batch comes first.
    fn needs_barrier(&self) -> bool {
        let loaded = self.loaded.borrow();
        loaded
            .as_ref()
            .is_some_and(|it| it.barrier > it.written && it.commits.count.get() == it.written)
    }

    fn deadline(&self) -> Option<Duration> {
        self.loaded.borrow().as_ref()?.coordinator.deadline()
    }

    fn can_be_deposed(&self) -> bool {
        let image = self.shared.image();
        let topic = image.topic(M::TOPIC);
        topic.is_none_or(|topic| topic.partitions.iter().any(|it| it.replicas.len() > 1))
    }

    /// Returns when a write has failed or the context has ended.
    async fn serve(self: &Rc<Self>, coordinator: M, write_timeout: Duration) {
        let loaded = Loaded {
            coordinator,
            write_timeout,
            requests: Slab::new(),
            held: VecDeque::new(),
            effects: VecDeque::new(),
            written: 0,
            barrier: 0,
            commits: Rc::default(),
        };
        self.loaded.replace(Some(loaded));
        self.step(M::start);

        let clock = self.shared.disk();
        let mut alarm = Alarm::default();
        poll_fn(|task| {
            self.notify.listen(task);
            while self.is_serving() {
                self.release();
                if self.needs_barrier() {
                    self.step(M::write_barrier);
                }
                if self.deadline().is_some_and(|at| at <= clock.now()) {
                    self.step(M::tick);
                }
                if !alarm.has_fired(self.deadline(), clock, task) {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
        self.load_deadline.set(Duration::MAX);
        self.unload();
    }

    fn unload(&self) {
        if let Some(mut loaded) = self.loaded.take() {
            while let Some(reply) = loaded.next_reply() {
                (reply.respond)(reply.response);
            }
            loaded.commits.has_failed.set(true);
            loaded
                .requests
                .drain()
                .for_each(|request| (request.respond)(request.if_lost));
        }
        self.notify.notify_one();
    }

    /// Runs a step of the state machine, if it is loaded.
    fn step(self: &Rc<Self>, act: impl FnOnce(&mut M, &mut OutputOf<'_, M>)) {
        self.change(|loaded| self.apply(loaded, act));
    }

    /// Changes the loaded state, if there is any, and then runs the callbacks that are due.
    fn change(self: &Rc<Self>, change: impl FnOnce(&mut Loaded<M>)) {
        {
            let mut loaded = self.loaded.borrow_mut();
            let Some(loaded) = loaded.as_mut() else {
                return;
            };
            change(loaded);
            loaded.assert_invariants();
        }
        self.release();
        self.notify.notify_one();
    }

    /// Calls the state machine, writes its records, and holds its replies and effects.
    fn apply(&self, loaded: &mut Loaded<M>, act: impl FnOnce(&mut M, &mut OutputOf<'_, M>)) {
        let clock = self.shared.disk();
        let image = self.shared.image();
        let mut output = Output::new(clock.now(), clock.unix_ms(), &image);
        act(&mut loaded.coordinator, &mut output);
        // An output's own records prove leadership once they are committed, so it needs no barrier.
        if output.needs_barrier && output.records.is_empty() && self.can_be_deposed() {
            loaded.barrier = loaded.written + 1;
        }
        let marker = output.marker.map(|(producer, marker)| {
            Batch::from_marker(producer.id, producer.epoch, marker, output.unix_ms)
        });
        for batch in batches(&output.records, output.producer, output.unix_ms).chain(marker) {
            self.write(loaded, batch);
        }
        let after = loaded.written.max(loaded.barrier);
        let effects = output
            .effects
            .into_iter()
            .map(|effect| HeldEffect { after, effect });
        loaded.effects.extend(effects);
        loaded.held.extend(
            output
                .replies
                .into_iter()
                .map(|(token, response)| HeldReply {
                    after,
                    token,
                    response,
                }),
        );
    }

    /// Sends the replies, and dispatches the effects, whose batches are committed. Within one of
    /// their callbacks it does nothing, and the outer call goes on when that callback returns.
    fn release(self: &Rc<Self>) {
        if self.is_releasing.replace(true) {
            return;
        }
        while let Some(due) = self.next_due() {
            match due {
                Due::Reply(reply) => (reply.respond)(reply.response),
                Due::Effect(effect, commits) => {
                    let context = self.clone();
                    (self.dispatch)(effect, CoordinatorHandle { context, commits });
                }
            }
        }
        self.is_releasing.set(false);
    }

    fn next_due(&self) -> Option<Due<M::Response, M::Effect>> {
        let mut loaded = self.loaded.borrow_mut();
        let loaded = loaded.as_mut()?;
        if let Some(reply) = loaded.next_reply() {
            return Some(Due::Reply(reply));
        }
        let committed = loaded.commits.count.get();
        let held = loaded
            .effects
            .pop_front_if(|held| held.after <= committed)?;
        Some(Due::Effect(held.effect, loaded.commits.clone()))
    }

    fn write(&self, loaded: &mut Loaded<M>, batch: Batch) {
        loaded.written += 1;
        let commits = loaded.commits.clone();
        let notify = self.notify.clone();
        // Nothing may follow a batch that was refused: it would build on what the log lacks.
        if commits.has_failed.get() || self.partition.leader_epoch() != self.epoch {
            return commits.has_failed.set(true);
        }
        let acknowledge = move |outcome: Result<_, _>| {
            commits
                .has_failed
                .update(|has_failed| has_failed || outcome.is_err());
            commits
                .count
                .update(|count| count + u64::from(!commits.has_failed.get()));
            notify.notify_one();
        };
        let acks = Acks::All {
            timeout: loaded.write_timeout,
        };
        if !self
            .partition
            .try_append(batch, acks, Box::new(acknowledge))
        {
            loaded.commits.has_failed.set(true);
            self.notify.notify_one();
        }
    }
}

impl<M: StateMachine> Loaded<M> {
    /// Takes the first reply if its batches are committed, with the callback that it is for.
    fn next_reply(&mut self) -> Option<DueReply<M::Response>> {
        let committed = self.commits.count.get();
        let reply = self.held.pop_front_if(|held| held.after <= committed)?;
        Some(DueReply {
            respond: self.requests.remove(reply.token.0).respond,
            response: reply.response,
        })
    }

    fn assert_invariants(&self) {
        assert!(
            self.commits.count.get() <= self.written,
            "only a batch that was written is committed"
        );
        assert!(
            self.barrier <= self.written + 1,
            "the next batch that is written meets the barrier"
        );
        debug_assert!(
            self.held.iter().is_sorted_by_key(|held| held.after),
            "replies are held in the order in which they become due"
        );
    }
}

fn batches(
    mut records: &[Record],
    producer: Option<Producer>,
    unix_ms: i64,
) -> impl Iterator<Item = Batch> {
    std::iter::from_fn(move || {
        records.first()?;
        let mut builder = BatchBuilder::new(Compression::None);
        let mut bytes = 0;
        if let Some(Producer { id, epoch }) = producer {
            builder.producer(id, epoch, -1).transactional();
        }
        while bytes < MAX_BATCH_BYTES
            && let Some(Record { key, value }) = records.split_off_first()
        {
            builder.push(unix_ms, Some(key), value.as_deref());
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        }
        Some(
            Batch::split(&mut builder.finish())
                .ok()
                .flatten()
                .expect("a batch that was just built"),
        )
    })
}
