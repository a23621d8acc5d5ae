//! The tasks of one process, on all its threads. They are paused and killed together.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::rc::{Rc, Weak};
use std::task::{Poll, Waker};

use penstock_engine::disk::sim::{Executor, Task};

pub(crate) struct Tasks {
    executor: Weak<Executor>,
    running: RefCell<Vec<Task<()>>>,
    is_killed: Cell<bool>,
    /// `Some` while the process is paused.
    pub paused: RefCell<Option<Paused>>,
}

/// What waits for a paused process to resume.
#[derive(Default)]
pub(crate) struct Paused {
    pub tasks: Vec<Waker>,
    pub arrivals: Vec<Box<dyn FnOnce()>>,
}

impl Tasks {
    pub fn new(executor: Weak<Executor>) -> Rc<Tasks> {
        Rc::new(Tasks {
            executor,
            running: RefCell::default(),
            is_killed: Cell::new(false),
            paused: RefCell::default(),
        })
    }

    pub fn spawn(self: &Rc<Self>, work: impl Future<Output = ()> + 'static) {
        let Some(executor) = self.executor.upgrade().filter(|_| !self.is_killed.get()) else {
            return;
        };
        let tasks = self.clone();
        let mut work = Box::pin(work);
        let task = executor.spawn(poll_fn(move |task| {
            if let Some(paused) = &mut *tasks.paused.borrow_mut() {
                paused.tasks.push(task.waker().clone());
                return Poll::Pending;
            }
            work.as_mut().poll(task)
        }));
        let mut running = self.running.borrow_mut();
        if running.len() == running.capacity() {
            running.retain(|task| !task.is_finished());
        }
        running.push(task);
    }

    pub fn kill(&self) {
        self.is_killed.set(true);
        drop(self.running.take());
        drop(self.paused.take());
    }
}
