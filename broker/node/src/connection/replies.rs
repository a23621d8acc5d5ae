//! Keeps a connection's replies in the order of its requests, whenever each becomes ready.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use penstock_engine::disk::CompioFile;
use penstock_engine::{Pieces, Slice};

use super::{Closing, Connection};
use crate::notify::Notify;

/// A connection's requests aren't read while this many have replies outstanding.
const MAX_OUTSTANDING: usize = 256;

impl Reply {
    /// Its size on the wire.
    pub fn size(&self) -> usize {
        let size = |part: &Part| match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Stored(slice) => slice.length as usize,
            Part::Pieces(pieces) => pieces.length() as usize,
        };
        match self {
            Reply::Parts(parts) => parts.iter().map(size).sum(),
            _ => self.memory_bytes(),
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let part = |part: &Part| match part {
            Part::Bytes(bytes) => bytes.len(),
            Part::Stored(_) => 0,
            Part::Pieces(pieces) => size_of_val(&pieces.ranges[..]),
        };
        match self {
            Reply::Bytes(bytes) => bytes.len(),
            Reply::Parts(parts) => parts.iter().map(part).sum(),
            Reply::None | Reply::Close(_) => 0,
        }
    }
}

/// A piece of a reply.
pub enum Part {
    Bytes(Bytes),
    Stored(Slice<CompioFile>),
    Pieces(Pieces<CompioFile>),
}

impl Part {
    pub(super) fn into_bytes(self) -> Option<Bytes> {
        match self {
            Part::Bytes(bytes) => Some(bytes),
            Part::Stored(_) | Part::Pieces(_) => None,
        }
    }
}

pub enum Reply {
    /// The request gets no reply.
    None,
    Bytes(Bytes),
    Parts(Vec<Part>),
    /// The connection closes when its turn comes.
    Close(Closing),
}

#[derive(Default)]
pub(super) struct Replies {
    /// `None` for a reply that isn't ready.
    queue: RefCell<VecDeque<Option<Reply>>>,
    /// The number of the request at the front of the queue.
    first: Cell<u64>,
    unready: Cell<usize>,
    /// Whether the sender has taken replies off the queue that the socket hasn't accepted yet.
    sending: Cell<bool>,
    sealed: Cell<bool>,
    discarded: Cell<bool>,
    sender: Notify,
    receiver: Notify,
}

/// A request's place among the replies.
pub struct Slot {
    connection: Rc<Connection>,
    number: u64,
}

impl Slot {
    pub fn fill(self, reply: Reply) {
        let replies = &self.connection.replies;
        replies.queue.borrow_mut()[(self.number - replies.first.get()) as usize] = Some(reply);
        replies.unready.update(|unready| unready - 1);
        replies.sender.notify_one();
        // Otherwise the sender tells the receiver, when it has sent this.
        if replies.sending.get() || replies.discarded.get() {
            replies.receiver.notify_one();
        }
    }
}

impl Connection {
    /// Takes the next place. It must be filled.
    pub fn reserve_reply(self: &Rc<Self>) -> Slot {
        let mut queue = self.replies.queue.borrow_mut();
        let number = self.replies.first.get() + queue.len() as u64;
        queue.push_back(None);
        self.replies.unready.update(|unready| unready + 1);
        Slot {
            connection: self.clone(),
            number,
        }
    }

    /// How many replies the sender has yet to take.
    pub fn backlog(&self) -> usize {
        self.replies.queue.borrow().len()
    }

    /// Waits until every request so far has been handled, whether or not the client reads.
    pub async fn replies_ready(&self) {
        self.replies
            .receiver
            .until(|| self.replies.all_ready())
            .await;
    }

    /// Waits until every reply so far has been sent, or the connection ends.
    pub async fn replies_sent(&self) {
        let replies = &self.replies;
        let is_idle = || replies.queue.borrow().is_empty() && !replies.sending.get();
        replies
            .receiver
            .until(|| is_idle() || replies.is_sealed())
            .await;
    }
}

impl Replies {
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

    /// Whether the next thing to happen is up to the broker.
    pub fn is_waiting_for_a_reply(&self) -> bool {
        !self.all_ready() && !self.sending.get()
    }

    pub fn is_sealed(&self) -> bool {
        self.sealed.get()
    }

    /// No more places will be taken.
    pub fn seal(&self) {
        self.sealed.set(true);
        self.sender.notify_one();
        self.receiver.notify_one();
    }

    /// No more replies will be sent.
    pub fn discard(&self) {
        self.discarded.set(true);
        self.sender.notify_one();
        self.receiver.notify_one();
    }

    /// Notes that the socket is full, so that the receiver doesn't wait for the sender.
    pub fn stall(&self) {
        self.receiver.notify_one();
    }

    /// Moves the replies that are ready and next into `ready`, waiting for one if need be. Leaves
    /// it empty when there will be no more. The sender calls this when it has sent the last lot.
    pub async fn next(&self, ready: &mut Vec<Reply>) {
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
