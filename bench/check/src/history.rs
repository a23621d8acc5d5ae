//! What clients saw, and the rules that it is held to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use crate::{Verdict, Violation};

/// Names a record. A producer sends its records in the order of their numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub struct RecordId {
    pub producer: u32,
    pub number: u64,
}

impl fmt::Display for RecordId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "record {} of producer {}", self.number, self.producer)
    }
}

/// An offset, with the epoch of the leader that gave it to a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub struct Place {
    pub leader_epoch: i32,
    pub offset: i64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "offset {} in epoch {}", self.offset, self.leader_epoch)
    }
}

/// Who held a record when it was acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// The leader: `acks=1`.
    Leader,
    /// Every in-sync replica.
    All,
}

#[derive(Clone, Copy, Debug)]
struct Claim {
    record: RecordId,
    place: Place,
    /// `None` for a read.
    acks: Option<Acks>,
}

/// What the clients of one partition saw.
#[derive(Clone, Debug, Default)]
pub struct History {
    sent: BTreeSet<RecordId>,
    presumed: BTreeSet<RecordId>,
    claims: Vec<Claim>,
    /// The high watermarks of each leader epoch, in the order in which they were shown.
    shown: BTreeMap<i32, Vec<i64>>,
    elections: BTreeMap<i32, Option<i64>>,
}

impl History {
    /// Notes that a record was handed to a producer, once however often it is retried.
    pub fn sent(&mut self, record: RecordId) {
        self.sent.insert(record);
    }

    /// Notes that a producer was told where a record is.
    pub fn acknowledged(&mut self, record: RecordId, place: Place, acks: Acks) {
        let acks = Some(acks);
        self.claims.push(Claim {
            record,
            place,
            acks,
        });
    }

    /// Notes that a record was taken for delivered without an acknowledgement, as with `acks=0`.
    /// It counts as acknowledged, and must be somewhere in a log that retention hasn't touched.
    pub fn presumed(&mut self, record: RecordId) {
        self.presumed.insert(record);
    }

    /// Notes that a consumer was given a record.
    pub fn read(&mut self, record: RecordId, place: Place) {
        let acks = None;
        self.claims.push(Claim {
            record,
            place,
            acks,
        });
    }

    /// Notes that a leader showed a high watermark. Only the order within an epoch matters, since a
    /// leader can go on answering after it has been replaced.
    pub fn shown(&mut self, high_watermark: Place) {
        let shown = self.shown.entry(high_watermark.leader_epoch).or_default();
        shown.push(high_watermark.offset);
    }

    /// Notes that a leader epoch began. With `may_lose_from`, the faults before it were more than
    /// the settings promise to survive, so what earlier leaders said of that offset and later ones
    /// need not hold.
    pub fn elected(&mut self, leader_epoch: i32, may_lose_from: Option<i64>) {
        self.elections.insert(leader_epoch, may_lose_from);
    }

    /// Judges the history by the final `log`, of which retention has deleted all below `start`.
    /// Claims about the deleted part only have to agree with one another.
    pub fn check(&self, start: i64, log: &[(i64, RecordId)]) -> Verdict {
        let mut violations = Vec::new();
        let mut truth = BTreeMap::new();
        let binding = self.claims.iter().filter(|claim| self.is_binding(claim));
        let deleted = binding.filter(|claim| claim.place.offset < start);
        let deleted = deleted.map(|claim| (claim.place.offset, claim.record));
        for (offset, other) in log.iter().copied().chain(deleted) {
            let one = *truth.entry(offset).or_insert(other);
            if one != other {
                violations.push(Violation::TwoValues { offset, one, other });
            }
        }

        let (mut acknowledged, mut forfeited, mut blamed) =
            (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
        for claim @ &Claim {
            record,
            place,
            acks,
        } in &self.claims
        {
            acknowledged.extend(acks.map(|_| record));
            if place.offset < start || truth.get(&place.offset) == Some(&record) {
                continue;
            } else if !self.is_binding(claim) {
                forfeited.extend(acks.map(|_| record));
            } else if blamed.insert((record, acks.is_some())) {
                violations.push(match acks {
                    Some(_) => Violation::Lost { record, place },
                    None => Violation::Retracted { record, place },
                });
            }
        }
        let there = BTreeSet::from_iter(truth.values().copied());
        let missing = self.presumed.difference(&there);
        violations.extend(missing.map(|&record| Violation::Missing { record }));
        acknowledged.extend(&self.presumed);
        self.check_sequence(&truth, &mut violations);
        self.check_high_watermarks(&mut violations);
        Verdict {
            acknowledged: acknowledged.len(),
            forfeited: forfeited.len(),
            violations,
        }
    }

    fn is_binding(&self, claim: &Claim) -> bool {
        let Place {
            leader_epoch,
            offset,
        } = claim.place;
        let mut later = self.elections.range(leader_epoch.saturating_add(1)..);
        let was_committed = || {
            let last_shown = self.shown.get(&leader_epoch).and_then(|shown| shown.last());
            claim.acks != Some(Acks::Leader) || last_shown > Some(&offset)
        };
        later.all(|(_, from)| from.is_none_or(|from| offset < from) && was_committed())
    }

    fn check_sequence(&self, truth: &BTreeMap<i64, RecordId>, violations: &mut Vec<Violation>) {
        let (mut firsts, mut newest) = (BTreeMap::new(), BTreeMap::new());
        for (&offset, &record) in truth {
            let first = *firsts.entry(record).or_insert(offset);
            let overtaker = newest.entry(record.producer).or_insert(record);
            if !self.sent.contains(&record) {
                violations.push(Violation::Invented { record, offset });
            } else if first != offset {
                let second = offset;
                violations.push(Violation::Doubled {
                    record,
                    first,
                    second,
                });
            } else if *overtaker > record {
                let overtaker = *overtaker;
                violations.push(Violation::Reordered {
                    record,
                    offset,
                    overtaker,
                });
            } else {
                *overtaker = record;
            }
        }
    }

    fn check_high_watermarks(&self, violations: &mut Vec<Violation>) {
        let (mut from, mut elections) = (i64::MIN, self.elections.iter().peekable());
        for (&leader_epoch, shown) in &self.shown {
            while let Some((_, allowed)) = elections.next_if(|(epoch, _)| **epoch <= leader_epoch) {
                from = from.min(allowed.unwrap_or(from));
            }
            for &offset in shown {
                if offset < from {
                    let to = Place {
                        leader_epoch,
                        offset,
                    };
                    violations.push(Violation::WentBack { from, to });
                }
                from = offset;
            }
        }
    }
}
