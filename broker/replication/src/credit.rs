//! Backpressure: bounds the bytes that one shard has sent to a node and not had acknowledged.
//!
//! Since senders hold back, receivers can always read, and a slow follower ties up a fixed amount
//! of its leader's memory however many partitions they share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use penstock_metadata::NodeId;

use crate::message::Lane;

/// The task of a leader that has run out of credit.
pub trait CreditWaiter {
    /// Has the task poll its leader again, since credit has been given back.
    fn wake(&self);
}

pub struct Credits {
    live_bytes: usize,
    catch_up_bytes: usize,
    pools: RefCell<BTreeMap<(NodeId, Lane), Rc<Pool>>>,
}

#[derive(Default)]
struct Pool {
    used: Cell<usize>,
    /// Keyed by address, so that each waiter is listed once.
    waiting: RefCell<indexmap::IndexMap<usize, Weak<dyn CreditWaiter>>>,
}

/// Bytes that are in flight. They return to the pool when this is dropped.
pub(super) struct Credit {
    pool: Rc<Pool>,
    bytes: usize,
}

impl Credits {
    /// Each node gets these amounts, which one push may overshoot.
    pub fn new(live_bytes: usize, catch_up_bytes: usize) -> Credits {
        Credits {
            live_bytes,
            catch_up_bytes,
            pools: RefCell::default(),
        }
    }

    /// Gives a credit of no bytes, to be resized, if the pool has room. Otherwise `waiter` is woken
    /// when bytes return to the pool.
    pub(super) fn try_acquire(
        &self,
        node: NodeId,
        lane: Lane,
        waiter: &Rc<dyn CreditWaiter>,
    ) -> Option<Credit> {
        let pool = self
            .pools
            .borrow_mut()
            .entry((node, lane))
            .or_default()
            .clone();
        let limit = if lane == Lane::CatchUp {
            self.catch_up_bytes
        } else {
            self.live_bytes
        };
        if pool.used.get() < limit {
            return Some(Credit { pool, bytes: 0 });
        }
        pool.waiting
            .borrow_mut()
            .insert(Rc::as_ptr(waiter).addr(), Rc::downgrade(waiter));
        None
    }
}

impl Credit {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn resize(&mut self, bytes: usize) {
        assert!(
            self.bytes <= self.pool.used.get(),
            "a pool counts the bytes of all its credits"
        );
        self.pool.used.update(|used| used - self.bytes + bytes);
        if std::mem::replace(&mut self.bytes, bytes) > bytes {
            let mut waiting = self.pool.waiting.borrow_mut();
            waiting
                .drain(..)
                .filter_map(|(_, waiter)| waiter.upgrade())
                .for_each(|waiter| waiter.wake());
        }
    }
}

impl Drop for Credit {
    fn drop(&mut self) {
        self.resize(0);
    }
}
