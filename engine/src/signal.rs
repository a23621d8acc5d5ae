//! Lets one task wait for conditions that other code on its thread brings about.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;

use local_waker::LocalWaker;

/// Any number of futures may wait at once, provided that they all belong to the same task.
#[derive(Default)]
pub(crate) struct Signal(LocalWaker);

impl Signal {
    /// Wakes the task, so that it checks its conditions again.
    pub fn notify(&self) {
        self.0.wake();
    }

    pub async fn until(&self, condition: impl FnMut() -> bool) {
        self.until_or(std::future::pending(), condition).await;
    }

    /// Waits for the condition or for `timer`, whichever comes first.
    pub async fn until_or(
        &self,
        timer: impl Future<Output = ()>,
        mut condition: impl FnMut() -> bool,
    ) {
        let mut timer = pin!(timer);
        poll_fn(|context| {
            if condition() {
                return Poll::Ready(());
            }
            self.0.register(context.waker());
            timer.as_mut().poll(context)
        })
        .await;
    }
}
