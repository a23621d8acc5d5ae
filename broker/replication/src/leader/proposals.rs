//! Decides which change a leader asks of the quorum: a new ISR, a hand-over, or its own withdrawal.

use std::time::Duration;

use penstock_engine::Offset;
use penstock_metadata::{Change, LogIntegrity};

use super::{DRAIN, HandOver, Leader, Proposal};
use crate::action::Action;
use crate::deadline::earliest;
use crate::stream::Stream;

const PROPOSE_AGAIN: Duration = Duration::from_secs(1);

impl Leader {
    /// When this leader resigns because its own disk is stuck, in a write or a read. That is after
    /// half of `max_lag`, so that it goes before its followers can seem to lag.
    pub(super) fn resigns_at(&mut self) -> Option<Duration> {
        let timeout = self.limits.max_lag / 2;
        let oldest_read = self
            .streams
            .iter_mut()
            .filter_map(Stream::reading_since)
            .min();
        let by_read = oldest_read.map(|since| since.saturating_add(timeout));
        earliest(by_read, self.own_lag.due(timeout)).filter(|_| self.partition.isr.len() > 1)
    }

    /// Proposes the change that is due, if any, and gives the time at which one will be.
    pub(super) fn maybe_propose(
        &mut self,
        now: Duration,
        end: Offset,
        actions: &mut Vec<Action>,
    ) -> Option<Duration> {
        if self.proposal.is_none() {
            let mut deadline = None;
            let mut has_passed = |due: Option<Duration>| {
                deadline = earliest(deadline, due);
                due.is_some_and(|due| due <= now)
            };
            let change = if has_passed(self.resigns_at()) {
                Some(Change::Withdraw(LogIntegrity::Whole))
            } else {
                self.isr_change(&mut has_passed)
                    .or_else(|| self.hand_over_change(now, end, &mut has_passed))
            };
            let Some(change) = change else {
                return deadline;
            };
            self.proposal = Some(Proposal {
                change,
                send_at: now,
            });
        }
        let Proposal { change, send_at } = self.proposal.as_mut()?;
        if *send_at <= now {
            actions.push(Action::Propose(change.clone()));
            *send_at = now + PROPOSE_AGAIN;
        }
        Some(*send_at)
    }

    /// The ISR to propose, if it differs from the committed one.
    fn isr_change(&self, has_passed: &mut impl FnMut(Option<Duration>) -> bool) -> Option<Change> {
        let needed = Some(self.high_watermark.max(self.epoch_start));
        let is_member = |stream: &Stream| self.partition.isr.contains(&stream.peer.node);
        let mut belongs = |stream: &&Stream| {
            if stream.is_impaired() && self.has_enough_sound() {
                false
            } else if is_member(stream) {
                !has_passed(stream.lag.due(self.limits.max_lag))
            } else {
                stream.peer.is_active
                    && stream.acked >= needed
                    && stream.cleanup.start >= self.log_start
            }
        };
        if self
            .streams
            .iter()
            .all(|stream| belongs(&stream) == is_member(stream))
        {
            return None;
        }
        let members = self
            .streams
            .iter()
            .filter(belongs)
            .map(|stream| stream.peer)
            .chain([self.me]);
        Some(Change::Isr(
            members.map(|peer| (peer.node, peer.epoch)).collect(),
        ))
    }

    /// Passes leadership to a successor that has been named, to a sound replica if this one is
    /// impaired, or in time to the preferred replica, once that has all that was written here.
    fn hand_over_change(
        &mut self,
        now: Duration,
        end: Offset,
        has_passed: &mut impl FnMut(Option<Duration>) -> bool,
    ) -> Option<Change> {
        let sound_successor = (self.sound_members())
            .filter(|stream| self.is_impaired && stream.peer.is_active)
            .max_by_key(|stream| (stream.last_acked, stream.heard_at))
            .map(|stream| stream.peer.node);
        let named = self.partition.successor.or(sound_successor);
        let (next, after) = match named {
            Some(successor) => (successor, Some(Duration::ZERO)),
            None => (self.partition.replicas[0], self.limits.rebalance_after),
        };
        let is_ready = |stream: &&Stream| {
            stream.peer.node == next
                && stream.peer.is_active
                && self.partition.isr.contains(&next)
                && (named.is_some() || !stream.is_impaired())
        };
        let Some((transfer_target, after)) = self.streams.iter().find(is_ready).zip(after) else {
            self.hand_over = None;
            return None;
        };
        let HandOver {
            begins_at,
            has_begun,
        } = self.hand_over.get_or_insert(HandOver {
            begins_at: now.saturating_add(after),
            has_begun: false,
        });
        *begins_at = now.saturating_add(after).min(*begins_at);
        *has_begun = *begins_at <= now;
        let is_drained =
            *has_begun && transfer_target.acked >= Some(end) && self.high_watermark >= end;
        let next_step = if *has_begun {
            *begins_at + DRAIN
        } else {
            *begins_at
        };
        (is_drained || has_passed(Some(next_step))).then_some(Change::HandOver(next))
    }
}
