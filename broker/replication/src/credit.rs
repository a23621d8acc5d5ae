//! Bounds what one shard has sent to a node and not had acknowledged.
//!
//! Since senders hold back, receivers can always read, and a slow follower ties up a fixed amount
//! of its leader's memory however many partitions they share.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::{Rc, Weak};

use penstock_metadata::NodeId;

use super::Lane;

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
    /// By address, so that each is listed once.
    waiting: RefCell<indexmap::IndexMap<usize, Weak<dyn CreditWaiter>>>,
}

/// Bytes on their way. They are given back when this is dropped.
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

    /// An empty credit if there is room for more. If not, `waiter` is woken when there may be.
    pub(super) fn ask(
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
