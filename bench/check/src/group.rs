//! Judges what the members of one consumer group saw.
//!
//! All times are from one clock. A *generation* is a classic group's generation or a member's
//! epoch. No two commits to a partition may carry the same offset, so that a fetch names its commit.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

/// A member's ownership of a partition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ownership {
    /// Who owned it.
    pub member: u32,
    /// The generation in which the member took it.
    pub generation: i32,
    /// Until the member gave it up, died, or its session lapsed, whether or not it noticed.
    pub during: Range<Duration>,
}

/// An attempt to commit an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Commit {
    /// Who sent it.
    pub member: u32,
    /// The generation that it named.
    pub generation: i32,
    /// The offset to be stored.
    pub offset: i64,
    /// When it was sent.
    pub sent: Duration,
    /// What came of it.
    pub outcome: CommitOutcome,
}

/// What a member learnt of its commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommitOutcome {
    /// It was acknowledged at this time.
    Acknowledged(Duration),
    /// It must never take effect.
    Refused,
    /// It may take effect at any later time, or never.
    Unknown,
}

/// A broken promise to a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message shows what its fields mean")]
pub enum GroupViolation {
    #[error("members {one} and {other} both owned it at {at:?}")]
    TwoOwners { one: u32, other: u32, at: Duration },
    #[error("offset {offset} was accepted from member {member} after {successor} had taken over")]
    FencedCommit {
        offset: i64,
        member: u32,
        successor: u32,
    },
    #[error("a fetch at {at:?} gave {fetched:?} after offset {acknowledged} was acknowledged")]
    Rewound {
        acknowledged: i64,
        fetched: Option<i64>,
        at: Duration,
    },
    #[error("a fetch gave offset {offset}, which was refused or never sent")]
    Invented { offset: i64 },
}

/// What happened to each partition of a group. Events may be given in any order.
#[derive(Debug, Default)]
pub struct GroupHistory(BTreeMap<i32, Events>);

#[derive(Debug, Default)]
struct Events {
    ownerships: Vec<Ownership>,
    commits: Vec<Commit>,
    fetches: Vec<(Duration, Option<i64>)>,
}

impl GroupHistory {
    /// Notes an ownership that has ended.
    pub fn owned(&mut self, partition: i32, ownership: Ownership) {
        self.0
            .entry(partition)
            .or_default()
            .ownerships
            .push(ownership);
    }

    /// Notes a commit, whatever came of it.
    pub fn committed(&mut self, partition: i32, commit: Commit) {
        self.0.entry(partition).or_default().commits.push(commit);
    }

    /// Notes the answer to a fetch of the committed offset that was sent at `sent`.
    pub fn fetched(&mut self, partition: i32, sent: Duration, offset: Option<i64>) {
        let events = self.0.entry(partition).or_default();
        events.fetches.push((sent, offset));
    }

    /// Every violation, with its partition.
    pub fn check(&self) -> Vec<(i32, GroupViolation)> {
        let mut violations = Vec::new();
        for (&partition, events) in &self.0 {
            let fenced = events.commits.iter().filter_map(|it| events.fenced(it));
            let wrong = events
                .fetches
                .iter()
                .filter_map(|&(at, fetched)| events.wrong(at, fetched));
            let all = events.overlaps().chain(fenced).chain(wrong);
            violations.extend(all.map(|violation| (partition, violation)));
        }
        violations
    }
}

impl Events {
    fn overlaps(&self) -> impl Iterator<Item = GroupViolation> {
        self.ownerships.iter().enumerate().flat_map(|(index, one)| {
            self.ownerships[index + 1..].iter().filter_map(|other| {
                let at = one.during.start.max(other.during.start);
                let is_shared = at < one.during.end.min(other.during.end);
                let (one, other) = (one.member, other.member);
                is_shared.then_some(GroupViolation::TwoOwners { one, other, at })
            })
        })
    }

    /// A generation is fenced for a partition once another member has taken it in a later one.
    fn fenced(&self, commit: &Commit) -> Option<GroupViolation> {
        commit.acknowledged()?;
        let successor = self.ownerships.iter().find(|ownership| {
            ownership.member != commit.member
                && ownership.generation > commit.generation
                && ownership.during.start < commit.sent
        })?;
        Some(GroupViolation::FencedCommit {
            offset: commit.offset,
            member: commit.member,
            successor: successor.member,
        })
    }

    /// A fetch may give any commit but one that an acknowledged commit had surely replaced.
    fn wrong(&self, at: Duration, fetched: Option<i64>) -> Option<GroupViolation> {
        let mut stored_by = None;
        if let Some(offset) = fetched {
            let source = self.commits.iter().find(|commit| commit.offset == offset);
            match source.map(|commit| commit.outcome) {
                Some(CommitOutcome::Acknowledged(at)) => stored_by = Some(at),
                Some(CommitOutcome::Unknown) => return None,
                Some(CommitOutcome::Refused) | None => {
                    return Some(GroupViolation::Invented { offset });
                }
            }
        }
        let later = self.commits.iter().rfind(|commit| {
            stored_by < Some(commit.sent) && commit.acknowledged().is_some_and(|then| then < at)
        })?;
        Some(GroupViolation::Rewound {
            acknowledged: later.offset,
            fetched,
            at,
        })
    }
}

impl Commit {
    fn acknowledged(&self) -> Option<Duration> {
        match self.outcome {
            CommitOutcome::Acknowledged(at) => Some(at),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::CommitOutcome::{Acknowledged, Refused, Unknown};
    use super::*;

    fn at(seconds: u64) -> Duration {
        Duration::from_secs(seconds)
    }

    fn own(history: &mut GroupHistory, member: u32, during: Range<u64>) {
        let ownership = Ownership {
            member,
            generation: member as i32,
            during: at(during.start)..at(during.end),
        };
        history.owned(0, ownership);
    }

    /// Commits the time of sending as the offset.
    fn commit(history: &mut GroupHistory, member: u32, sent: u64, outcome: CommitOutcome) {
        let commit = Commit {
            member,
            generation: member as i32,
            offset: sent as i64,
            sent: at(sent),
            outcome,
        };
        history.committed(0, commit);
    }

    /// Member 1 commits offsets 1 and 5, and hands over to member 2 at 10.
    fn judge(more: impl FnOnce(&mut GroupHistory)) -> Vec<GroupViolation> {
        let mut history = GroupHistory::default();
        own(&mut history, 1, 0..10);
        own(&mut history, 2, 10..20);
        commit(&mut history, 1, 1, Acknowledged(at(2)));
        commit(&mut history, 1, 5, Acknowledged(at(7)));
        history.fetched(0, at(10), Some(5));
        more(&mut history);
        history.check().into_iter().map(|found| found.1).collect()
    }

    #[test]
    fn two_owners_at_once_are_found() {
        assert_eq!(judge(|history| own(history, 3, 20..30)), []);
        let (one, other, at) = (2, 3, at(19));
        let expected = GroupViolation::TwoOwners { one, other, at };
        assert_eq!(judge(|history| own(history, 3, 19..30)), [expected]);
    }

    #[test]
    fn a_commit_accepted_after_a_takeover_is_found() {
        assert_eq!(judge(|it| commit(it, 1, 9, Acknowledged(at(12)))), []);
        assert_eq!(judge(|it| commit(it, 1, 11, Refused)), []);
        let (offset, member, successor) = (11, 1, 2);
        assert_eq!(
            judge(|it| commit(it, 1, 11, Acknowledged(at(12)))),
            [GroupViolation::FencedCommit {
                offset,
                member,
                successor
            }]
        );
    }

    #[test]
    fn a_lost_or_rewound_commit_is_found() {
        assert_eq!(judge(|history| history.fetched(0, at(6), Some(1))), []);
        for fetched in [None, Some(1)] {
            let (acknowledged, at) = (5, at(8));
            assert_eq!(
                judge(|history| history.fetched(0, at, fetched)),
                [GroupViolation::Rewound {
                    acknowledged,
                    fetched,
                    at
                }]
            );
        }
    }

    #[test]
    fn a_commit_that_timed_out_may_be_fetched_but_not_one_that_was_refused() {
        let fetch_after = |outcome| {
            judge(|history| {
                commit(history, 1, 3, outcome);
                history.fetched(0, at(15), Some(3));
            })
        };
        assert_eq!(fetch_after(Unknown), []);
        let invented = [GroupViolation::Invented { offset: 3 }];
        assert_eq!(fetch_after(Refused), invented);
        assert_eq!(judge(|it| it.fetched(0, at(15), Some(3))), invented);
    }
}
