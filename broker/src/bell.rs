//! Wakes a task on the same shard when something it waits for may have happened.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll};

use local_waker::LocalWaker;

/// One task waits, and anyone on its shard rings. A ring is remembered until it is heard.
#[derive(Default)]
pub(crate) struct Bell {
    rung: Cell<bool>,
    waker: LocalWaker,
}

impl Bell {
    pub fn ring(&self) {
        self.rung.set(true);
        self.waker.wake();
    }

    pub async fn heard(&self) {
        poll_fn(|task| {
            if self.rung.replace(false) {
                return Poll::Ready(());
            }
            self.waker.register(task.waker());
            Poll::Pending
        })
        .await;
    }

    /// Has the next ring wake `task`, for a future that looks at everything whenever it is polled.
    pub fn listen(&self, task: &Context<'_>) {
        self.waker.register(task.waker());
    }

    /// Waits until `condition` holds. Whoever changes it must ring.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.heard().await;
        }
    }
}
