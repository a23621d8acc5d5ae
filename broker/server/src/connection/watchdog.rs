//! Closes a connection that is idle, or slow to send a request that it has started.
//!
//! The connection only records times as it works. One timer checks them now and then, which costs
//! far less than a timer for each read.

use std::time::{Duration, Instant};

use super::state::TcpConnection;
use penstock_node::connection::Closing;

impl TcpConnection {
    /// Closes the connection when one of its deadlines passes, and only then completes.
    pub async fn enforce_deadlines(&self, max_idle: Duration, receive_timeout: Duration) {
        loop {
            let now = Instant::now();
            // A client that waits for the broker isn't idle.
            if self.is_paused.get() || self.replies.is_waiting_for_a_reply() {
                self.active_at.set(now);
            }
            let idle_left = max_idle.saturating_sub(now - self.active_at.get());
            let receive_left = self
                .receive_deadline
                .get()
                .map_or(receive_timeout, |at| at - now);
            if receive_left.is_zero() {
                return self.abort(Closing::HalfSent);
            } else if idle_left.is_zero() {
                return self.abort(Closing::Idle);
            }
            compio::time::sleep(idle_left.min(receive_left).min(Duration::from_hours(1))).await;
        }
    }
}
