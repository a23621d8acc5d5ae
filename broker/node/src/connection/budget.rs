//! Backpressure: bounds the memory that a shard uses for its clients.
//!
//! Bytes are counted as they arrive, not as a request announces them, so a client can tie up only
//! what it has really sent. When the budget is spent, reading stops, with two exceptions that keep
//! things moving. One connection at a time may take the *reserve*, which lets it exceed the budget
//! to finish a large request; otherwise half-received requests could wait on one another for ever.
//! And a connection with no request in progress may always read one small request.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use event_listener::Event;

/// A connection that the budget can close, to free the replies that its client doesn't read.
pub trait Evict {
    fn evict(&self);
}

/// A connection whose socket is full.
struct Stalled {
    connection: Rc<dyn Evict>,
    /// The size in memory of the replies that it is sending.
    bytes: usize,
}

/// One shard's share of `queued.max.request.bytes`.
pub struct Budget {
    limit: usize,
    used: Cell<usize>,
    is_reserve_taken: Cell<bool>,
    released: Event,
    /// In the order in which they stalled. Their bytes count against `limit` apart from `used`.
    stalled: RefCell<Vec<Stalled>>,
}

impl Budget {
    pub fn new(limit: usize) -> Budget {
        Budget {
            limit,
            used: Cell::default(),
            is_reserve_taken: Cell::default(),
            released: Event::new(),
            stalled: RefCell::default(),
        }
    }

    pub fn used_bytes(&self) -> usize {
        self.used.get()
    }

    pub fn has_room(&self) -> bool {
        self.used.get() < self.limit
    }

    /// Completes when a spent budget has room again, or gets its reserve back.
    pub async fn released(&self) {
        self.released.listen().await;
    }

    /// Records that a client isn't reading `bytes` of replies. While the unread replies of all
    /// clients exceed the limit, the other connection that has been stalled longest is closed.
    pub fn stall(&self, connection: Rc<dyn Evict>, bytes: usize) {
        let mut total = bytes
            + self
                .stalled
                .borrow()
                .iter()
                .map(|it| it.bytes)
                .sum::<usize>();
        while total > self.limit && !self.stalled.borrow().is_empty() {
            let oldest = self.stalled.borrow_mut().remove(0);
            oldest.connection.evict();
            total -= oldest.bytes;
        }
        self.stalled
            .borrow_mut()
            .push(Stalled { connection, bytes });
    }

    /// Records that a connection no longer waits for room in its socket.
    pub fn resume(&self, connection: &impl Evict) {
        let resumed = std::ptr::from_ref(connection);
        self.stalled
            .borrow_mut()
            .retain(|it| !std::ptr::addr_eq(Rc::as_ptr(&it.connection), resumed));
    }
}

/// Bytes taken from a [`Budget`], which go back to it when the permit is dropped.
pub struct MemoryPermit {
    pub budget: Rc<Budget>,
    bytes: usize,
    has_reserve: bool,
}

impl MemoryPermit {
    pub fn empty(budget: Rc<Budget>) -> MemoryPermit {
        MemoryPermit {
            budget,
            bytes: 0,
            has_reserve: false,
        }
    }

    /// Whether this permit has the budget's reserve. Its request should then finish without a long
    /// wait, since other connections may need the reserve.
    pub fn has_reserve(&self) -> bool {
        self.has_reserve
    }

    /// Gives back all but `bytes`.
    pub fn shrink_to(&mut self, bytes: usize) {
        let surplus = self.bytes.saturating_sub(bytes);
        self.bytes -= surplus;
        drop(MemoryPermit {
            budget: self.budget.clone(),
            bytes: surplus,
            has_reserve: false,
        });
    }

    pub fn add(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.used.update(|used| used + bytes);
    }

    /// Takes the budget's reserve if it is free, and says whether this permit has it.
    pub fn try_take_reserve(&mut self) -> bool {
        self.has_reserve = self.has_reserve || !self.budget.is_reserve_taken.replace(true);
        self.has_reserve
    }

    /// Moves a request's bytes to a permit of their own, with the reserve if this one has it.
    pub fn split(&mut self, bytes: usize) -> MemoryPermit {
        self.bytes -= bytes;
        let has_reserve = std::mem::take(&mut self.has_reserve);
        MemoryPermit {
            budget: self.budget.clone(),
            bytes,
            has_reserve,
        }
    }
}

impl Drop for MemoryPermit {
    fn drop(&mut self) {
        let budget = &self.budget;
        assert!(
            self.bytes <= budget.used.get(),
            "a budget counts the bytes of all its permits"
        );
        let was_spent = !budget.has_room();
        budget.used.update(|used| used - self.bytes);
        if self.has_reserve {
            budget.is_reserve_taken.set(false);
        }
        if was_spent && (budget.has_room() || self.has_reserve) {
            budget.released.notify(usize::MAX);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_request_at_a_time_has_the_reserve_until_it_is_done() {
        let budget = Rc::new(Budget::new(100));
        let mut first = MemoryPermit::empty(budget.clone());
        let mut second = MemoryPermit::empty(budget.clone());
        first.add(60);
        second.add(60);
        assert!(!budget.has_room());
        assert!(first.try_take_reserve() && !second.try_take_reserve());

        let request = first.split(60);
        assert!(!first.try_take_reserve() && !second.try_take_reserve());
        drop(request);
        assert!(budget.has_room() && second.try_take_reserve());
    }
}
