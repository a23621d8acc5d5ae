//! Bounds the bytes that a shard holds for its clients.
//!
//! Bytes are charged as they arrive, not as a request announces them, so a client can tie up only
//! what it has really sent. When the budget is spent, reading stops, with two exceptions that keep
//! things moving. One connection at a time may overdraw to finish its request, or half-received
//! requests could wait on one another for ever. And a connection that holds nothing may always
//! read one small request.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use event_listener::Event;

use super::{Closing, Connection};

pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    overdrawn: Cell<bool>,
    released: Event,
    /// The connections whose sockets are full, longest first, with their replies' size in memory.
    /// Those bytes have the same limit, separately.
    stalled: RefCell<Vec<(Rc<Connection>, usize)>>,
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        let (used, overdrawn, stalled) = Default::default();
        Budget {
            limit,
            used,
            overdrawn,
            released: Event::new(),
            stalled,
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used.get()
    }

    pub(super) fn has_room(&self) -> bool {
        self.used.get() < self.limit
    }

    /// Completes when some bytes, or the overdraft, have been given back.
    pub(super) async fn released(&self) {
        self.released.listen().await;
    }

    /// Notes that a client isn't reading, and closes those that haven't for longest if the replies
    /// that wait for them all are over the limit.
    pub(super) fn stall(&self, connection: &Rc<Connection>, bytes: usize) {
        let mut stalled = self.stalled.borrow_mut();
        let mut total = bytes + stalled.iter().map(|(_, bytes)| bytes).sum::<usize>();
        while total > self.limit && !stalled.is_empty() {
            let (longest, bytes) = stalled.remove(0);
            longest.abort(Closing::Unread);
            total -= bytes;
        }
        stalled.push((connection.clone(), bytes));
    }

    pub(super) fn resume(&self, connection: &Rc<Connection>) {
        self.stalled
            .borrow_mut()
            .retain(|(other, _)| !Rc::ptr_eq(other, connection));
    }
}

/// Part of a budget, which goes back when this is dropped.
pub struct Charge {
    pub(super) budget: Rc<Budget>,
    bytes: usize,
    has_overdraft: bool,
}

impl Charge {
    pub(super) fn none(budget: Rc<Budget>) -> Charge {
        Charge {
            budget,
            bytes: 0,
            has_overdraft: false,
        }
    }

    pub fn is_overdrawn(&self) -> bool {
        self.has_overdraft
    }

    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        drop(Charge {
            budget: self.budget.clone(),
            bytes: surplus,
            has_overdraft: false,
        });
    }

    pub(super) fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.update(|used| used + bytes);
    }

    /// Takes the overdraft if it is free, and says whether this charge has it.
    pub(super) fn overdraw(&mut self) -> bool {
        self.has_overdraft = self.has_overdraft || !self.budget.overdrawn.replace(true);
        self.has_overdraft
    }

    /// Moves a request's bytes, and the overdraft, to a charge of their own.
    pub(super) fn split(&mut self, bytes: usize) -> Charge {
        self.bytes -= bytes;
        let has_overdraft = std::mem::take(&mut self.has_overdraft);
        Charge {
            budget: self.budget.clone(),
            bytes,
            has_overdraft,
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        let budget = &self.budget;
        let was_spent = !budget.has_room();
        budget.used.update(|used| used - self.bytes);
        if self.has_overdraft {
            budget.overdrawn.set(false);
        }
        if was_spent && (budget.has_room() || self.has_overdraft) {
            budget.released.notify(usize::MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_at_a_time_overdraws_until_it_is_done() {
        let budget = Rc::new(Budget::new(100));
        let (mut first, mut second) = (Charge::none(budget.clone()), Charge::none(budget.clone()));
        first.add(60);
        second.add(60);
        assert!(!budget.has_room());
        assert!(first.overdraw() && !second.overdraw());

        let request = first.split(60);
        assert!(!first.overdraw() && !second.overdraw());
        drop(request);
        assert!(budget.has_room() && second.overdraw());
    }
}
