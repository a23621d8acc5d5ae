//! Judges transactions that each take one input of a stream, write outputs to several partitions,
//! and move the stream's position past that input.

use std::collections::{BTreeMap, BTreeSet};

/// A record that a transaction writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Output {
    /// What [`TransactionHistory::began`] gave.
    pub transaction: usize,
    /// Where it goes.
    pub partition: u32,
    /// Tells it from the transaction's other records there.
    pub number: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Open,
    /// It may commit at any time from now on, or never.
    Committing,
    Committed,
}

#[derive(Debug)]
struct Transaction {
    stream: u32,
    input: i64,
    stage: Stage,
    outputs: BTreeSet<Output>,
}

/// What producers did and `read_committed` consumers saw, in the order in which it happened. An
/// abort needs no mention: nothing may be seen of a transaction that never asked to commit.
#[derive(Debug, Default)]
pub struct TransactionHistory {
    transactions: Vec<Transaction>,
    /// Each with whether its transaction was still open when it was first read.
    reads: BTreeMap<Output, bool>,
}

/// A broken promise of transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum TransactionViolation {
    #[error("{0:?} was seen, and its transaction had not asked to commit")]
    Uncommitted(Output),
    #[error("{0:?} was committed, and isn't there")]
    Lost(Output),
    #[error("{0:?} isn't there, though some of its transaction is")]
    Partial(Output),
    #[error("{0:?} was read, and isn't there")]
    Retracted(Output),
    #[error("{0:?} is there twice")]
    Doubled(Output),
    #[error("{0:?} was never sent")]
    Invented(Output),
    #[error("stream {stream} is at {position}, and its input {input} took effect {times} times")]
    NotOnce {
        stream: u32,
        position: i64,
        input: i64,
        times: usize,
    },
}

impl TransactionHistory {
    /// Notes a transaction for the input at that position of a stream, and gives its number.
    pub fn began(&mut self, stream: u32, input: i64) -> usize {
        self.transactions.push(Transaction {
            stream,
            input,
            stage: Stage::Open,
            outputs: BTreeSet::new(),
        });
        self.transactions.len() - 1
    }

    /// Notes a record before it is sent. A transaction must send at least one.
    pub fn sent(&mut self, output: Output) {
        self.transactions[output.transaction].outputs.insert(output);
    }

    /// Notes a request to commit before it is sent. Every output must have been acknowledged.
    pub fn asked_to_commit(&mut self, transaction: usize) {
        self.transactions[transaction].stage = Stage::Committing;
    }

    /// Notes that the request to commit succeeded.
    pub fn committed(&mut self, transaction: usize) {
        self.transactions[transaction].stage = Stage::Committed;
    }

    /// Notes a record that a consumer was given.
    pub fn read(&mut self, output: Output) {
        let transaction = self.transactions.get(output.transaction);
        let is_open = transaction.is_some_and(|it| it.stage == Stage::Open);
        self.reads.entry(output).or_insert(is_open);
    }

    /// Takes all that a consumer reads once no transaction is open, and each stream's position
    /// then. Streams begin at 0.
    pub fn check(
        &self,
        log: &[Output],
        positions: &BTreeMap<u32, i64>,
    ) -> Vec<TransactionViolation> {
        use TransactionViolation::*;
        let (mut violations, mut there) = (Vec::new(), BTreeSet::new());
        for &output in log {
            match self.transactions.get(output.transaction) {
                _ if !there.insert(output) => violations.push(Doubled(output)),
                Some(its) if its.outputs.contains(&output) => {}
                _ => violations.push(Invented(output)),
            }
        }
        for (&output, &was_open) in &self.reads {
            if was_open {
                violations.push(Uncommitted(output));
            } else if !there.contains(&output) {
                violations.push(Retracted(output));
            }
        }
        let mut effects = BTreeMap::<_, usize>::new();
        for transaction in &self.transactions {
            let find = |is_there| {
                let mut outputs = transaction.outputs.iter().copied();
                outputs.find(|output| there.contains(output) == is_there)
            };
            violations.extend(match (transaction.stage, find(true), find(false)) {
                (Stage::Open, Some(present), _) => Some(Uncommitted(present)),
                (_, Some(_), Some(missing)) => Some(Partial(missing)),
                (Stage::Committed, None, Some(missing)) => Some(Lost(missing)),
                _ => None,
            });
            *effects
                .entry((transaction.stream, transaction.input))
                .or_default() += usize::from(find(true).is_some());
        }
        for (&stream, &position) in positions {
            // One of these was skipped if the position is beyond them.
            for input in 0..position.min(self.transactions.len() as i64 + 1) {
                effects.entry((stream, input)).or_default();
            }
        }
        for ((stream, input), times) in effects {
            let position = positions.get(&stream).copied().unwrap_or(0);
            if times != usize::from(input < position) {
                violations.push(NotOnce {
                    stream,
                    position,
                    input,
                    times,
                });
            }
        }
        violations
    }
}
