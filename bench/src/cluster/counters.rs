//! The counters that a Penstock broker logs when it gets SIGUSR1.

use std::process::Child;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use crate::measure::catches;

const PATIENCE: Duration = Duration::from_secs(1);

/// One broker's counters. Use them only while its process has not been waited for.
#[derive(Clone, Debug)]
pub(crate) struct Counters {
    pid: Pid,
    syncs: Arc<(Mutex<Option<u64>>, Condvar)>,
}

impl Counters {
    pub(super) fn of(broker: &Child) -> Counters {
        Counters {
            pid: Pid::from_child(broker),
            syncs: Arc::default(),
        }
    }

    /// Takes in the `name=value` fields of a line of the log.
    pub(super) fn hear(&self, fields: &str) {
        let syncs =
            (fields.split(' ')).find_map(|field| field.strip_prefix("syncs=")?.parse().ok());
        *self.syncs.0.lock().expect("no holder panics") = syncs;
        self.syncs.1.notify_all();
    }

    /// The syncs of all these brokers so far. `None` unless there are some, and each answers.
    pub(crate) fn total_syncs(brokers: &[Counters]) -> Option<u64> {
        if brokers.is_empty() || !brokers.iter().all(Counters::ask) {
            return None;
        }
        brokers.iter().map(Counters::answer).sum()
    }

    /// The signal would end a program that doesn't expect it.
    fn ask(&self) -> bool {
        *self.syncs.0.lock().expect("no holder panics") = None;
        catches(self.pid.as_raw_pid() as u32, Signal::USR1)
            && kill_process(self.pid, Signal::USR1).is_ok()
    }

    fn answer(&self) -> Option<u64> {
        let (syncs, heard) = &*self.syncs;
        let waited =
            heard.wait_timeout_while(syncs.lock().ok()?, PATIENCE, |syncs| syncs.is_none());
        *waited.ok()?.0
    }
}
