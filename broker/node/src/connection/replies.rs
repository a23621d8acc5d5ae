//! Keeps a connection's replies in the order of its requests, whenever each becomes ready.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use super::reply::Reply;
use crate::notify::Notify;

/// A connection's requests aren't read while this many have replies outstanding.
const MAX_OUTSTANDING: usize = 256;

pub struct Replies<F> {
    /// `None` for a reply that isn't ready.
    queue: RefCell<VecDeque<Option<Reply<F>>>>,
    /// The number of the request at the front of the queue.
    first: Cell<u64>,
    unready: Cell<usize>,
    /// Whether the sender has taken replies off the queue that the socket hasn't accepted yet.
    sending: Cell<bool>,
    sealed: Cell<bool>,
    discarded: Cell<bool>,
    /// Wakes the task that sends replies.
    sender: Notify,
    /// Wakes the task that reads requests.
    receiver: Notify,
}

/// A request's place among the replies. Later replies aren't sent until it has been filled.
pub struct Slot<F> {
    replies: Rc<Replies<F>>,
    number: u64,
}

impl<F> Slot<F> {
    pub fn fill(self, reply: Reply<F>) {
        self.replies.fill(self.number, reply);
    }
}

impl<F> Default for Replies<F> {
    fn default() -> Replies<F> {
        Replies {
            queue: RefCell::default(),
            first: Cell::default(),
            unready: Cell::default(),
            sending: Cell::default(),
            sealed: Cell::default(),
            discarded: Cell::default(),
            sender: Notify::default(),
            receiver: Notify::default(),
        }
    }
}

impl<F> Replies<F> {
    /// Takes the next place among the replies. The slot must be filled.
    pub fn reserve(self: &Rc<Self>) -> Slot<F> {
        let mut queue = self.queue.borrow_mut();
        let number = self.first.get() + queue.len() as u64;
        queue.push_back(None);
        self.unready.update(|unready| unready + 1);
        Slot {
            replies: self.clone(),
            number,
        }
    }

    /// Supplies the reply to the request with this number.
    fn fill(&self, number: u64, reply: Reply<F>) {
        let index = (number - self.first.get()) as usize;
        let previous = self.queue.borrow_mut()[index].replace(reply);
        assert!(previous.is_none(), "a request has one reply");
        self.unready.update(|unready| unready - 1);
        self.sender.notify_one();
        // An idle sender wakes the receiver itself, once it has sent this reply.
        if self.sending.get() || self.discarded.get() {
            self.receiver.notify_one();
        }
    }

    /// How many replies the sender has yet to take.
    pub fn backlog(&self) -> usize {
        self.queue.borrow().len()
    }

    /// Waits until every request so far has been handled, whether or not the client reads.
    pub async fn until_ready(&self) {
        self.receiver.until(|| self.all_ready()).await;
    }

    /// Waits until every reply so far has been sent, or the connection ends.
    pub async fn until_sent(&self) {
        let is_idle = || self.queue.borrow().is_empty() && !self.sending.get();
        self.receiver.until(|| is_idle() || self.is_sealed()).await;
    }

    /// Waits until another request may be read. Gives false if the connection ends first.
    pub async fn room(&self) -> bool {
        let has_room = || self.queue.borrow().len() < MAX_OUTSTANDING && !self.sending.get();
        self.receiver.until(|| has_room() || self.is_sealed()).await;
        !self.is_sealed()
    }

    /// Completes when replies have gone out, or the connection is ending.
    pub async fn progress(&self) {
        self.receiver.notified().await;
    }

    pub fn all_ready(&self) -> bool {
        self.unready.get() == 0
    }

    /// Whether the client is waiting for the broker: a request is being handled, and nothing is
    /// being sent.
    pub fn is_waiting_for_a_reply(&self) -> bool {
        !self.all_ready() && !self.sending.get()
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed.get()
    }

    /// Records that no more requests will be read. Those already read still get their replies.
    pub fn seal(&self) {
        self.sealed.set(true);
        self.sender.notify_one();
        self.receiver.notify_one();
    }

    /// Records that no more replies will be sent.
    pub fn discard(&self) {
        self.discarded.set(true);
        self.sender.notify_one();
        self.receiver.notify_one();
    }

    /// Wakes the receiver when the socket is full, since the sender won't soon finish and do so.
    pub fn stall(&self) {
        self.receiver.notify_one();
    }

    /// Moves the replies that are ready and next into `ready`, waiting for one if need be. Leaves
    /// it empty when there will be no more. The sender calls this when it has sent the last ones.
    pub async fn next(&self, ready: &mut Vec<Reply<F>>) {
        if self.sending.replace(false) {
            self.receiver.notify_one();
        }
        let can_go_on = || match self.queue.borrow().front() {
            Some(front) => front.is_some(),
            None => self.is_sealed(),
        };
        self.sender
            .until(|| can_go_on() || self.discarded.get())
            .await;
        let mut queue = self.queue.borrow_mut();
        while !self.discarded.get()
            && let Some(Some(reply)) = queue.pop_front_if(|front| front.is_some())
        {
            ready.push(reply);
            self.first.update(|first| first + 1);
        }
        self.sending.set(true);
    }
}
