//! The soak's transactions: a processor writes them, and a reader reads their output back.

use std::error::Error as AnyError;

use penstock_check::{Output, RecordId};
use penstock_client::Transactor;

use super::shared::{Clients, LEDGER, ORDERS, PATIENCE, Step};
use crate::faults::records::value_of;
use crate::faults::session::Session;

const PROCESSOR: &str = "processor";
/// The processor's position is kept as this partition's offset.
const STREAM: (&str, i32) = (ORDERS, 0);
const ABORT_EVERY: usize = 5;

impl Clients {
    /// One transaction, which writes to every partition and moves the position on.
    pub(super) fn process(&self, kept: &mut Option<(Transactor, i64)>) -> Step {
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
    pub(super) fn take_over(&self) -> Result<(Transactor, i64), Box<dyn AnyError>> {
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

    pub(super) fn audit(&self, session: &mut Session, positions: &mut [i64; 3]) -> Step {
        for (partition, position) in (0..).zip(positions) {
            let (found, mut seen) = (session.fetch((LEDGER, partition), *position)?, self.seen());
            (*position, seen.progress[2]) = (found.next, seen.progress[2] + found.records.len());
            (found.records.iter()).for_each(|(_, record)| seen.transactions.read(output(*record)));
            seen.audited[partition as usize].extend(found.records);
        }
        Ok(())
    }
}

/// An output is stored as a record whose producer is its partition, and whose number its transaction.
pub(super) fn output(record: RecordId) -> Output {
    Output {
        transaction: record.number as usize,
        partition: record.producer,
        number: 0,
    }
}
