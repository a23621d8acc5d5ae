//! A producer that writes numbered records to one partition, one at a time, until it is stopped.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use penstock_check::{Acks, History, Outages, RecordId};

use super::loss_report::LossReport;
use super::records::batch_of;
use super::session::{Place, Session};
use super::test_cluster::TestCluster;
use crate::error::Error;

/// How many records must be acknowledged before a fault, and after it.
const PROOF: usize = 50;
/// How many must be sent into a fault that doesn't stop them.
const EXPOSED: usize = 10;
const PACE: Duration = Duration::from_millis(5);
const BACKOFF: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) struct ProducerSettings {
    pub acks: i16,
    pub is_idempotent: bool,
    /// After this long a record is given up, and taken for delivered. Not for an idempotent one.
    pub delivery_timeout: Duration,
}

impl ProducerSettings {
    pub const SAFE: ProducerSettings = ProducerSettings {
        acks: -1,
        is_idempotent: true,
        delivery_timeout: Duration::MAX,
    };
    /// Retries for ever, without sequence numbers.
    pub const PLAIN: ProducerSettings = ProducerSettings {
        is_idempotent: false,
        ..ProducerSettings::SAFE
    };
}

#[derive(Default)]
pub(super) struct Ledger {
    pub history: History,
    pub delivered: usize,
    /// Attempts that got an error or no answer.
    pub failures: usize,
    last_failure: String,
    outages: Outages,
}

#[derive(Default)]
struct Shared {
    ledger: Mutex<Ledger>,
    is_finishing: AtomicBool,
    is_abandoned: AtomicBool,
}

pub(super) struct Writer {
    place: Place<'static>,
    shared: Arc<Shared>,
    thread: JoinHandle<()>,
    before: usize,
}

impl Writer {
    /// Returns once it has had records acknowledged.
    pub fn start(
        cluster: &mut TestCluster<'_>,
        place: Place<'static>,
        settings: ProducerSettings,
    ) -> Result<Writer, Error> {
        let id = settings
            .is_idempotent
            .then(|| cluster.get("a producer id", |cluster| cluster.session.new_producer_id()));
        let (id, shared, session) = (
            id.transpose()?,
            Arc::<Shared>::default(),
            cluster.session.another(),
        );
        let lent = shared.clone();
        let thread = thread::spawn(move || write(session, place, settings, id, &lent));
        let mut writer = Writer {
            place,
            shared,
            thread,
            before: 0,
        };
        writer.until_progress(cluster)?;
        let before = writer.ledger().delivered;
        writer.before = before;
        Ok(writer)
    }

    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.shared.lock()
    }

    pub fn until_progress(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let goal = self.ledger().delivered + PROOF;
        let what = format!("{}-{} to take records", self.place.0, self.place.1);
        cluster.get(&what, |_| {
            let ledger = self.ledger();
            let is_reached = ledger.delivered >= goal;
            is_reached.then_some(()).ok_or(ledger.last_failure.clone())
        })
    }

    /// Returns once `fault` has made an attempt fail.
    pub fn suffer(
        &self,
        cluster: &mut TestCluster<'_>,
        fault: impl FnOnce(&mut TestCluster<'_>),
    ) -> Result<(), Error> {
        fault(cluster);
        let before = self.ledger().failures;
        cluster.until("the producer to meet the fault", |_| {
            self.ledger().failures > before
        })
    }

    /// Returns once the fault that is in force has held a record up, or been blind to a few.
    pub fn until_exposed(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let count = |ledger: &Ledger| (ledger.delivered, ledger.failures);
        let (delivered, failures) = count(&self.ledger());
        cluster.until("the producer to meet the fault", |_| {
            let now = count(&self.ledger());
            now.0 >= delivered + EXPOSED || now.1 > failures
        })
    }

    /// Writes some more and stops. Then it holds the history against the log, and adds that up.
    pub fn finish(
        &self,
        cluster: &mut TestCluster<'_>,
        report: &mut LossReport,
    ) -> Result<(), Error> {
        let healed = self.ledger().delivered;
        self.until_progress(cluster)?;
        self.shared.is_finishing.store(true, Relaxed);
        cluster.until("the producer to stop", |_| self.thread.is_finished())?;
        let log = cluster.get("the log to be read", |cluster| {
            cluster.session.read_all(self.place)
        })?;
        let ledger = self.ledger();
        report.add(&ledger.history.check(0, &log));
        report.acknowledged_before += self.before;
        report.acknowledged_after += ledger.delivered - healed;
        report.unavailable_s = report
            .unavailable_s
            .max(ledger.outages.total().as_secs_f64());
        Ok(())
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.shared.is_abandoned.store(true, Relaxed);
    }
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn write(
    mut session: Session,
    place: Place<'_>,
    mut settings: ProducerSettings,
    mut id: Option<i64>,
    shared: &Shared,
) {
    let began = Instant::now();
    for number in 0.. {
        // Once the last record is on every replica, so are those before it that ever will be.
        let is_last = shared.is_finishing.load(Relaxed);
        if is_last {
            settings = ProducerSettings::SAFE;
        }
        let record = RecordId {
            producer: place.1 as u32,
            number,
        };
        let (mut batch, sent_at) = (batch_of(record, id), Instant::now());
        shared.lock().history.sent(record);
        let outcome = loop {
            match session.produce(place, settings.acks, batch.clone()) {
                _ if shared.is_abandoned.load(Relaxed) => return,
                Ok(offset) => break Ok(offset),
                Err(cause) if sent_at.elapsed() >= settings.delivery_timeout => break Err(cause),
                Err(cause) => {
                    // The broker has lost earlier records. Going on without sequence numbers lets
                    // the run reach the check that counts them.
                    let gap = ResponseError::OutOfOrderSequenceNumber.code();
                    if matches!(cause, Error::Refused(code) if code == gap) {
                        (id, batch) = (None, batch_of(record, None));
                    }
                    let mut ledger = shared.lock();
                    (ledger.failures, ledger.last_failure) =
                        (ledger.failures + 1, cause.to_string());
                }
            }
            thread::sleep(BACKOFF);
        };

        let mut ledger = shared.lock();
        match outcome {
            Ok(Some(offset)) => {
                let acks = if settings.acks == 1 {
                    Acks::Leader
                } else {
                    Acks::All
                };
                let place = penstock_check::Place {
                    leader_epoch: 0,
                    offset,
                };
                ledger.history.acknowledged(record, place, acks);
            }
            Ok(None) | Err(_) => ledger.history.presumed(record),
        }
        if outcome.is_ok() {
            ledger.outages.served(began.elapsed());
        }
        ledger.delivered += 1;
        drop(ledger);
        if is_last {
            return;
        }
        thread::sleep(PACE);
    }
}
