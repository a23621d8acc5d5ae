//! How a request takes its place in its connection's order of replies, and waits for earlier ones.

use std::rc::Rc;

use super::reply::Reply;
use super::state::Connection;

/// A request's place among the replies. Later replies aren't sent until it has been filled.
pub struct Slot {
    connection: Rc<Connection>,
    number: u64,
}

impl Slot {
    pub fn fill(self, reply: Reply) {
        self.connection.replies.fill(self.number, reply);
    }
}

impl Connection {
    /// Takes the next place among the replies. The slot must be filled.
    pub fn reserve_reply(self: &Rc<Self>) -> Slot {
        Slot {
            connection: self.clone(),
            number: self.replies.reserve(),
        }
    }

    /// How many replies the sender has yet to take.
    pub fn backlog(&self) -> usize {
        self.replies.backlog()
    }

    /// Waits until every request so far has been handled, whether or not the client reads.
    pub async fn replies_ready(&self) {
        self.replies.until_ready().await;
    }

    /// Waits until every reply so far has been sent, or the connection ends.
    pub async fn replies_sent(&self) {
        self.replies.until_sent().await;
    }
}
