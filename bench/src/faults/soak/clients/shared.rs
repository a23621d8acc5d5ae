//! What the soak's clients share: their topics, their way to the cluster, and what they have seen.

use std::error::Error as AnyError;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use penstock_check::{GroupHistory, RecordId, TransactionHistory};
use penstock_client::Group;

use crate::faults::session::Session;

pub(in crate::faults::soak) const ORDERS: &str = "orders";
pub(in crate::faults::soak) const LEDGER: &str = "ledger";

pub(super) const PATIENCE: Duration = Duration::from_secs(10);

pub(super) type Step = Result<(), Box<dyn AnyError>>;

#[derive(Debug, Default)]
pub(super) struct Seen {
    pub(super) group: GroupHistory,
    pub(super) transactions: TransactionHistory,
    /// What the reader of the outputs was given, for each partition.
    pub(super) audited: [Vec<(i64, RecordId)>; 3],
    /// Fetches that left records out, or disowned an offset.
    pub(super) misreadings: Vec<String>,
    /// Offsets committed, transactions committed, and outputs read.
    pub(super) progress: [usize; 3],
    /// The last error of each client.
    pub(super) errors: [String; 3],
}

pub(in crate::faults::soak) struct Clients {
    pub(super) bootstrap: String,
    /// Each client's session comes from this one.
    origin: Mutex<Session>,
    pub(super) began: Instant,
    seen: Mutex<Seen>,
}

impl Clients {
    pub fn new(session: &Session) -> Clients {
        Clients {
            bootstrap: session.bootstrap(),
            origin: Mutex::new(session.another()),
            began: Instant::now(),
            seen: Mutex::default(),
        }
    }

    pub(super) fn group(&self, id: &str) -> Group {
        Group::new(&self.bootstrap, id).with_patience(PATIENCE)
    }

    pub(super) fn session(&self) -> Session {
        let origin = self.origin.lock();
        origin.unwrap_or_else(PoisonError::into_inner).another()
    }

    pub(super) fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
