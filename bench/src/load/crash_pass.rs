//! A pass whose brokers die under it, and a count of what they have when they return.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use super::batches::Produced;
use super::consumers::Consumers;
use super::ledger::Ledger;
use super::observer::Observer;
use super::pass::Pass;
use super::producers::Producers;
use super::threads::spawn;
use super::window::Window;
use crate::cluster::Topic;
use crate::error::Error;

/// The load would go on for this long after the moment of the brokers' death.
const OVERRUN: Duration = Duration::from_secs(60);

/// Of the records that the producers took for delivered: with `acks=0`, all that they sent.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CrashLoss {
    pub(crate) acknowledged: u64,
    pub(crate) lost: u64,
}

impl Pass<'_> {
    /// Produces for the warm-up and the length, or until `bytes` are sent, and calls `kill` with
    /// the load still on. Then `revive` must have the topic served again.
    pub(crate) fn run_until_crash<B>(
        self,
        topic: &mut Topic,
        bytes: u64,
        kill: impl FnOnce(),
        revive: impl FnOnce(&mut Topic) -> Result<B, Error>,
        stop: &AtomicBool,
    ) -> Result<CrashLoss, Error> {
        let producers = self.producers(topic)?;
        // The window opens at the moment of death, which half its budget also brings about.
        let window = &Window::open(self.workload.warmup + self.length, OVERRUN, 2 * bytes);
        let mut observer = Observer::new(self, window, stop);
        let mut produced = Produced::default();
        thread::scope(|scope| {
            let threads = spawn(scope, window, producers, Producers::run);
            let waited = observer.await_edge("writing", Window::start);
            window.has_crashed.store(!window.is_aborted(), SeqCst);
            kill();
            for part in observer.join(threads) {
                produced.merge(part?, self.acks);
            }
            waited
        })?;
        let check_stop = || match stop.load(SeqCst) {
            true => Err(Error::Interrupted),
            false => Ok(()),
        };
        check_stop()?;

        let _brokers = revive(topic)?;
        let ends = topic.end_offsets()?;
        window.end_offsets.get_or_init(|| ends);
        let (consumers, mut read) = (self.consumers(1, topic)?, Ledger::default());
        let parts =
            thread::scope(|scope| observer.join(spawn(scope, window, consumers, Consumers::run)));
        for part in parts {
            read.merge(part?.read);
        }
        check_stop().map(|()| CrashLoss {
            acknowledged: produced.expected.distinct(),
            lost: produced.expected.missing_from(&read),
        })
    }
}
