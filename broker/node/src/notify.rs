//! Wakes a task on the same shard when something it waits for may have happened, or on time.

use std::cell::Cell;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use local_waker::LocalWaker;
use penstock_engine::disk::Clock;
use penstock_replication::CreditWaiter;

/// One task waits, and any code on its shard notifies it. A notification is remembered until
/// `notified` consumes it.
#[derive(Default)]
pub struct Notify {
    is_notified: Cell<bool>,
    waker: LocalWaker,
}

impl Notify {
    pub fn notify_one(&self) {
        self.is_notified.set(true);
        self.waker.wake();
    }

    pub async fn notified(&self) {
        poll_fn(|task| {
            if self.is_notified.replace(false) {
                return Poll::Ready(());
            }
            self.waker.register(task.waker());
            Poll::Pending
        })
        .await;
    }

    /// Has the next notification wake `task`, without consuming it. This suits a future that checks
    /// all its conditions whenever it is polled.
    pub fn listen(&self, task: &Context<'_>) {
        self.waker.register(task.waker());
    }

    /// Waits until `condition` holds. Whoever changes it must call `notify_one`.
    pub async fn until(&self, mut condition: impl FnMut() -> bool) {
        while !condition() {
            self.notified().await;
        }
    }
}

impl CreditWaiter for Notify {
    fn wake(&self) {
        self.notify_one();
    }
}

/// Wakes its task no later than the deadline it was last given. Most deadlines move on before they
/// come, so the timer is replaced only by an earlier one.
#[derive(Default)]
pub struct Alarm<'a>(Option<Timer<'a>>);

struct Timer<'a> {
    deadline: Duration,
    sleep: LocalBoxFuture<'a, ()>,
}

impl<'a> Alarm<'a> {
    /// Sets the timer for `deadline` unless it is set for no later, and says whether it has run
    /// out. If it hasn't, it wakes `task` when it does.
    pub fn has_fired(
        &mut self,
        deadline: Option<Duration>,
        clock: &'a impl Clock,
        task: &mut Context<'_>,
    ) -> bool {
        if let Some(deadline) = deadline
            && self.0.as_ref().is_none_or(|set| deadline < set.deadline)
        {
            let sleep = clock
                .sleep(deadline.saturating_sub(clock.now()))
                .boxed_local();
            self.0 = Some(Timer { deadline, sleep });
        }
        self.0
            .take_if(|timer| timer.sleep.poll_unpin(task).is_ready())
            .is_some()
    }
}
