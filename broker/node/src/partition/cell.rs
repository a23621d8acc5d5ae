//! The only way to a replica's [`State`], which sees that no callback runs while that is borrowed.
//!
//! Code that decides a produce only queues its outcome in the state. When a mutable borrow ends,
//! the invariants are checked, and then the queued callbacks run, in order.
//!
//! A callback may call its partition. The outcomes that it causes join the end of the queue, so
//! they are delivered after it has returned, and after all that were decided before them.

use std::cell::{Cell, Ref, RefCell, RefMut};
use std::ops::{Deref, DerefMut};

use penstock_engine::disk::Disk;

use super::state::State;
use super::waiting::Outcome;

pub(super) struct StateCell<D: Disk> {
    state: RefCell<State<D>>,
    /// Whether a callback is running, further up the stack.
    is_delivering: Cell<bool>,
}

/// A mutable borrow of the state. Its fields are dropped in order, so the borrow ends first.
pub(super) struct StateMut<'a, D: Disk> {
    state: RefMut<'a, State<D>>,
    _delivery: DeliverOnDrop<'a, D>,
}

struct DeliverOnDrop<'a, D: Disk>(&'a StateCell<D>);

impl<D: Disk> StateCell<D> {
    pub fn new(state: State<D>) -> StateCell<D> {
        StateCell {
            state: RefCell::new(state),
            is_delivering: Cell::new(false),
        }
    }

    pub fn borrow(&self) -> Ref<'_, State<D>> {
        self.state.borrow()
    }

    /// A caller that may decide a produce must have no other `RefCell` borrowed when this ends.
    pub fn borrow_mut(&self) -> StateMut<'_, D> {
        StateMut {
            state: self.state.borrow_mut(),
            _delivery: DeliverOnDrop(self),
        }
    }

    fn next_outcome(&self) -> Option<Outcome> {
        self.state.borrow_mut().outcomes.pop_front()
    }
}

impl<D: Disk> Deref for StateMut<'_, D> {
    type Target = State<D>;

    fn deref(&self) -> &State<D> {
        &self.state
    }
}

impl<D: Disk> DerefMut for StateMut<'_, D> {
    fn deref_mut(&mut self) -> &mut State<D> {
        &mut self.state
    }
}

impl<D: Disk> Drop for DeliverOnDrop<'_, D> {
    fn drop(&mut self) {
        let cell = self.0;
        // A panic may have left a change half made, and nothing is acknowledged on that.
        if std::thread::panicking() {
            return;
        }
        cell.borrow().assert_invariants();
        if cell.is_delivering.replace(true) {
            return;
        }
        while let Some(outcome) = cell.next_outcome() {
            (outcome.acknowledge)(outcome.result);
        }
        cell.is_delivering.set(false);
    }
}
