//! Messages between shards.
//!
//! A message is a closure that runs on the receiving shard with that shard's context `C`, or the
//! answer to one. Messages from one sender arrive in the order they were sent. A shard gathers what
//! it sends in one turn of its loop, and hands each receiver one batch through a lock-free queue.
//!
//! Only one task on each shard, [`ShardSender::deliver`], is ever woken from another thread.
//! compio's queue of such wake-ups is short and spins when full, so two shards that woke many of
//! each other's tasks would deadlock. Answers therefore travel as messages too.
//!
//! Nothing here bounds the queues: each message stands for a request that a byte budget admitted.

use std::any::Any;
use std::cell::RefCell;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;

use crossbeam_queue::SegQueue;
use futures_channel::oneshot;
use futures_util::task::AtomicWaker;
use local_waker::LocalWaker;
use slab::Slab;

/// A shard's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ShardId(pub usize);

type Job<C> = Box<dyn FnOnce(&Rc<C>) + Send>;
type Value = Box<dyn Any + Send>;
type Continuation = Box<dyn FnOnce(Value)>;

enum Message<C> {
    Run(Job<C>),
    /// The value for the continuation in this slot of `ShardSender::waiting`.
    Answer(usize, Value),
}

/// The right to give one answer to the shard that is waiting for it. It must be used.
#[must_use]
pub struct ReplyHandle<T> {
    shard: ShardId,
    slot: usize,
    answer: PhantomData<fn(T)>,
}

struct Mailbox<C> {
    batches: SegQueue<Vec<Message<C>>>,
    waker: AtomicWaker,
}

/// Every shard's mailbox. Threads that aren't shards send through this directly.
pub struct Mailboxes<C>(Arc<[Mailbox<C>]>);

impl<C> Clone for Mailboxes<C> {
    fn clone(&self) -> Self {
        Mailboxes(self.0.clone())
    }
}

impl<C> Mailboxes<C> {
    pub fn new(shards: usize) -> Mailboxes<C> {
        let mailbox = |_| Mailbox {
            batches: SegQueue::new(),
            waker: AtomicWaker::new(),
        };
        Mailboxes((0..shards).map(mailbox).collect())
    }

    pub fn shards(&self) -> impl ExactSizeIterator<Item = ShardId> + use<C> {
        (0..self.0.len()).map(ShardId)
    }

    pub fn send(&self, to: ShardId, job: impl FnOnce(&Rc<C>) + Send + 'static) {
        self.push(to, vec![Message::Run(Box::new(job))]);
    }

    pub fn answer<T: Send + 'static>(&self, reply_handle: ReplyHandle<T>, value: T) {
        self.push(
            reply_handle.shard,
            vec![Message::Answer(reply_handle.slot, Box::new(value))],
        );
    }

    fn push(&self, to: ShardId, batch: Vec<Message<C>>) {
        let mailbox = &self.0[to.0];
        mailbox.batches.push(batch);
        mailbox.waker.wake();
    }
}

/// One shard's end of the mailboxes.
pub struct ShardSender<C> {
    pub here: ShardId,
    pub mailboxes: Mailboxes<C>,
    /// The next batch for each shard.
    outboxes: RefCell<Vec<Vec<Message<C>>>>,
    /// Wakes `deliver` when an outbox gets a message.
    outbox_waker: LocalWaker,
    /// What to do with the answer to each outstanding [`ReplyHandle`].
    waiting: RefCell<Slab<Continuation>>,
}

impl<C> ShardSender<C> {
    pub fn new(here: ShardId, mailboxes: Mailboxes<C>) -> ShardSender<C> {
        let outboxes = RefCell::new(mailboxes.shards().map(|_| Vec::new()).collect());
        ShardSender {
            here,
            mailboxes,
            outboxes,
            outbox_waker: LocalWaker::new(),
            waiting: RefCell::default(),
        }
    }

    /// Runs `job` on a shard, which may be this one. It never runs within this call.
    pub fn send(&self, to: ShardId, job: impl FnOnce(&Rc<C>) + Send + 'static) {
        self.enqueue(to, Message::Run(Box::new(job)));
    }

    /// A reply handle whose answer is passed to `then` on this shard.
    pub fn reply_handle<T: 'static>(&self, then: impl FnOnce(T) + 'static) -> ReplyHandle<T> {
        let then = |value: Value| {
            then(
                *value
                    .downcast()
                    .expect("a reply handle fixes its answer's type"),
            )
        };
        let slot = self.waiting.borrow_mut().insert(Box::new(then));
        ReplyHandle {
            shard: self.here,
            slot,
            answer: PhantomData,
        }
    }

    /// A reply handle, and a future of its answer. The future may be dropped.
    pub fn reply_channel<T: 'static>(
        &self,
    ) -> (ReplyHandle<T>, impl Future<Output = T> + Unpin + use<T, C>) {
        let (sender, answer) = oneshot::channel();
        let answer =
            futures_util::FutureExt::map(answer, |answer| answer.expect("reply handles are used"));
        (self.reply_handle(|value| drop(sender.send(value))), answer)
    }

    pub fn answer<T: Send + 'static>(&self, reply_handle: ReplyHandle<T>, value: T) {
        self.enqueue(
            reply_handle.shard,
            Message::Answer(reply_handle.slot, Box::new(value)),
        );
    }

    /// Handles the messages that arrive and sends the outboxes, for ever.
    pub async fn deliver(&self, context: &Rc<C>) {
        let mailbox = &self.mailboxes.0[self.here.0];
        poll_fn(|task| {
            mailbox.waker.register(task.waker());
            // What arrives meanwhile waits for the next turn, so that other tasks get theirs.
            for _ in 0..mailbox.batches.len() {
                self.dispatch(mailbox.batches.pop().unwrap_or_default(), context);
            }
            while let Some(own) = self.take_outbox(self.here) {
                self.dispatch(own, context);
            }
            for shard in self.mailboxes.shards() {
                if let Some(batch) = self.take_outbox(shard) {
                    self.mailboxes.push(shard, batch);
                }
            }
            self.outbox_waker.register(task.waker());
            Poll::<()>::Pending
        })
        .await;
    }

    fn enqueue(&self, to: ShardId, message: Message<C>) {
        self.outboxes.borrow_mut()[to.0].push(message);
        self.outbox_waker.wake();
    }

    fn take_outbox(&self, to: ShardId) -> Option<Vec<Message<C>>> {
        Some(std::mem::take(&mut self.outboxes.borrow_mut()[to.0]))
            .filter(|batch| !batch.is_empty())
    }

    fn dispatch(&self, batch: Vec<Message<C>>, context: &Rc<C>) {
        for message in batch {
            match message {
                Message::Run(job) => job(context),
                Message::Answer(slot, value) => {
                    let then = self.waiting.borrow_mut().remove(slot);
                    then(value);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use compio::runtime::{Runtime, spawn};
    use futures_util::future::join_all;

    use super::*;

    struct Peer(ShardSender<Peer>);

    #[test]
    fn two_shards_that_each_wake_many_of_the_others_tasks_finish() {
        let mailboxes = Mailboxes::new(2);
        let start = Barrier::new(2);
        let finished = AtomicUsize::new(0);
        let shard = |here: usize| {
            let peer = Rc::new(Peer(ShardSender::new(ShardId(here), mailboxes.clone())));
            let ask = |peer: Rc<Peer>, task: usize| async move {
                for round in 0..20 {
                    let (reply_handle, answer) = peer.0.reply_channel();
                    let multiply =
                        move |other: &Rc<Peer>| other.0.answer(reply_handle, task * round);
                    peer.0.send(ShardId(1 - here), multiply);
                    assert_eq!(answer.await, task * round);
                }
            };
            start.wait();
            Runtime::new().unwrap().block_on(async {
                let receiver = peer.clone();
                let _delivery = spawn(async move { receiver.0.deliver(&receiver).await });
                let tasks = join_all((0..1000).map(|task| spawn(ask(peer.clone(), task)))).await;
                assert!(tasks.iter().all(Result::is_ok));
                finished.fetch_add(1, Ordering::SeqCst);
                while finished.load(Ordering::SeqCst) < 2 {
                    compio::time::sleep(std::time::Duration::from_millis(1)).await;
                }
            });
        };
        std::thread::scope(|scope| {
            scope.spawn(|| shard(0));
            scope.spawn(|| shard(1));
        });
    }
}
