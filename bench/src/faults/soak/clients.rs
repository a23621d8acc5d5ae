//! The soak's consumer group, its transactional processor, and a reader of that one's output.
//!
//! Each takes a step at a time, and begins afresh after any error, as a restarted process would.

use std::collections::BTreeMap;
use std::error::Error as AnyError;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{self, Scope};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use penstock_check::{
    Commit, CommitOutcome, GroupHistory, GroupViolation, Output, Place, RecordId,
    TransactionHistory, TransactionViolation,
};
use penstock_client::{Group, Transactor};

use crate::error::Error;
use crate::faults::records::{Fetched, value_of};
use crate::faults::session::Session;
use crate::faults::test_cluster::TestCluster;
use crate::faults::writer::Writer;

pub(super) const ORDERS: &str = "orders";
pub(super) const LEDGER: &str = "ledger";
const READERS: &str = "readers";
const PROCESSOR: &str = "processor";
/// The processor's position is kept as this partition's offset.
const STREAM: (&str, i32) = (ORDERS, 0);

const PACE: Duration = Duration::from_millis(40);
const PATIENCE: Duration = Duration::from_secs(10);
const ABORT_EVERY: usize = 5;

type Step = Result<(), Box<dyn AnyError>>;

#[derive(Debug, Default)]
struct Seen {
    group: GroupHistory,
    transactions: TransactionHistory,
    /// What the reader of the outputs was given, for each partition.
    audited: [Vec<(i64, RecordId)>; 3],
    /// Fetches that left records out, or disowned an offset.
    misreadings: Vec<String>,
    /// Offsets committed, transactions committed, and outputs read.
    progress: [usize; 3],
    /// The last error of each client.
    errors: [String; 3],
}

pub(super) struct Clients {
    bootstrap: String,
    /// Each client's session comes from this one.
    origin: Mutex<Session>,
    began: Instant,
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

    pub fn spawn<'a>(
        &'a self,
        scope: &'a Scope<'a, '_>,
        writers: &'a [Writer],
        is_over: &'a AtomicBool,
    ) {
        let repeat = move |client: usize, step: &mut dyn FnMut() -> Step| {
            while !is_over.load(Relaxed) {
                if let Err(cause) = step() {
                    self.seen().errors[client] = cause.to_string();
                }
                thread::sleep(PACE);
            }
        };
        scope.spawn(move || {
            let (mut member, mut session, mut sent) = (None, self.session(), [0; 3]);
            repeat(0, &mut || {
                self.consume(&mut member, &mut session, &mut sent, writers)
            });
        });
        scope.spawn(move || {
            let mut processor = None;
            repeat(1, &mut || self.process(&mut processor));
        });
        scope.spawn(move || {
            let (mut session, mut positions) = (self.session(), [0; 3]);
            repeat(2, &mut || self.audit(&mut session, &mut positions));
        });
    }

    pub fn until_progress(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        let before = self.seen().progress;
        cluster.get("the group, the processor and its reader to go on", |_| {
            let seen = self.seen();
            let stuck = (0..3).find(|client| seen.progress[*client] == before[*client]);
            stuck.map_or(Ok(()), |client| Err(seen.errors[client].clone()))
        })
    }

    /// Call it once the clients have stopped.
    pub fn check(
        &self,
        cluster: &mut TestCluster<'_>,
    ) -> Result<(Vec<GroupViolation>, Vec<TransactionViolation>), Error> {
        let (_, position) = cluster.get("the last transaction to end", |_| self.take_over())?;
        let mut log = Vec::new();
        for partition in 0..3 {
            let records = cluster.get("the outputs to be read", |cluster| {
                cluster.session.read_all((LEDGER, partition))
            })?;
            let mut seen = self.seen();
            if !records.starts_with(&seen.audited[partition as usize]) {
                let text =
                    format!("what was read of {LEDGER}-{partition} isn't the start of its log");
                seen.misreadings.push(text);
            }
            log.extend(records.into_iter().map(|(_, record)| output(record)));
        }
        let seen = self.seen();
        let of_groups = seen
            .group
            .check()
            .into_iter()
            .map(|(_, violation)| violation);
        Ok((
            of_groups.collect(),
            seen.transactions
                .check(&log, &BTreeMap::from([(0, position)])),
        ))
    }

    pub fn misreadings(&self) -> Vec<String> {
        self.seen().misreadings.clone()
    }

    pub fn totals(&self) -> String {
        let [commits, transactions, outputs] = self.seen().progress;
        format!(
            "{commits} offsets and {transactions} transactions were committed, and {outputs} outputs read"
        )
    }

    pub fn history(&self) -> String {
        format!("{:?}", self.seen())
    }

    /// Reads each partition from its committed offset, and commits. `sent` has the highest offsets
    /// that were ever sent, since the checker tells commits apart by their offsets.
    fn consume(
        &self,
        kept: &mut Option<Group>,
        session: &mut Session,
        sent: &mut [i64; 3],
        writers: &[Writer],
    ) -> Step {
        let mut member = match kept.take() {
            Some(member) => member,
            None => {
                let mut member = self.group(READERS).with_session_timeout(PATIENCE / 2);
                member.join(&[ORDERS])?;
                member
            }
        };
        member.heartbeat()?;
        let asked_at = self.began.elapsed();
        let offsets = member.committed()?;
        for (index, writer) in (0..).zip(writers) {
            let from = offsets.get(&(ORDERS.into(), index)).copied();
            self.seen().group.fetched(index, asked_at, from);
            let Some(found) = self.fetch_orders(session, index, from.unwrap_or(0)) else {
                continue;
            };
            for (offset, record) in found.records {
                writer.ledger().history.read(
                    record,
                    Place {
                        leader_epoch: 0,
                        offset,
                    },
                );
            }
            if found.next > sent[index as usize] {
                sent[index as usize] = found.next;
                self.commit(&mut member, index, found.next)?;
            }
        }
        *kept = Some(member);
        Ok(())
    }

    /// This topic has no markers, so its offsets have no gaps.
    fn fetch_orders(&self, session: &mut Session, index: i32, from: i64) -> Option<Fetched> {
        let found = session.fetch((ORDERS, index), from);
        let is_wrong = match &found {
            Ok(found) => !(found.records.iter().map(|it| it.0)).eq(from..found.next),
            Err(Error::Refused(code)) => *code == ResponseError::OffsetOutOfRange.code(),
            Err(_) => false,
        };
        if is_wrong {
            let text = format!("a fetch of {ORDERS}-{index} from offset {from} missed records");
            self.seen().misreadings.push(text);
        }
        found.ok()
    }

    fn commit(&self, member: &mut Group, partition: i32, offset: i64) -> Step {
        let sent = self.began.elapsed();
        let answer = member.commit(&[(ORDERS, partition, offset)]);
        // Even a refusal may be the answer to a retry of a commit that took effect.
        let outcome = answer.as_ref().map_or(CommitOutcome::Unknown, |()| {
            CommitOutcome::Acknowledged(self.began.elapsed())
        });
        let mut seen = self.seen();
        seen.group.committed(
            partition,
            Commit {
                member: 0,
                generation: 0,
                offset,
                sent,
                outcome,
            },
        );
        seen.progress[0] += usize::from(answer.is_ok());
        Ok(answer?)
    }

    /// One transaction, which writes to every partition and moves the position on.
    fn process(&self, kept: &mut Option<(Transactor, i64)>) -> Step {
        let (mut transactor, mut position) = kept.take().map_or_else(|| self.take_over(), Ok)?;
        let transaction = self.seen().transactions.began(0, position);
        let records = [0, 1, 2].map(|partition| {
            let record = RecordId {
                producer: partition,
                number: transaction as u64,
            };
            self.seen().transactions.sent(output(record));
            (partition as i32, value_of(record))
        });
        transactor.send(LEDGER, &records)?;
        transactor.send_offset(PROCESSOR, STREAM.0, STREAM.1, position + 1)?;
        if transaction.is_multiple_of(ABORT_EVERY) {
            transactor.abort()?;
        } else {
            self.seen().transactions.asked_to_commit(transaction);
            transactor.commit()?;
            let mut seen = self.seen();
            seen.transactions.committed(transaction);
            (position, seen.progress[1]) = (position + 1, seen.progress[1] + 1);
        }
        *kept = Some((transactor, position));
        Ok(())
    }

    /// Ends what the last processor left open, after which its position stands still.
    fn take_over(&self) -> Result<(Transactor, i64), Box<dyn AnyError>> {
        let transactor = Transactor::init(&self.bootstrap, PROCESSOR, PATIENCE)?;
        let offsets = self.group(PROCESSOR).committed()?;
        Ok((
            transactor,
            offsets
                .get(&(STREAM.0.into(), STREAM.1))
                .copied()
                .unwrap_or(0),
        ))
    }

    fn audit(&self, session: &mut Session, positions: &mut [i64; 3]) -> Step {
        for (partition, position) in (0..).zip(positions) {
            let (found, mut seen) = (session.fetch((LEDGER, partition), *position)?, self.seen());
            (*position, seen.progress[2]) = (found.next, seen.progress[2] + found.records.len());
            (found.records.iter()).for_each(|(_, record)| seen.transactions.read(output(*record)));
            seen.audited[partition as usize].extend(found.records);
        }
        Ok(())
    }

    fn group(&self, id: &str) -> Group {
        Group::new(&self.bootstrap, id).with_patience(PATIENCE)
    }

    fn session(&self) -> Session {
        let origin = self.origin.lock();
        origin.unwrap_or_else(PoisonError::into_inner).another()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// An output is stored as a record whose producer is its partition, and whose number its transaction.
fn output(record: RecordId) -> Output {
    Output {
        transaction: record.number as usize,
        partition: record.producer,
        number: 0,
    }
}
