//! Chooses a leader for a partition that has none.
//!
//! A member of the ISR is chosen if there is one. Otherwise the replicas' reported logs are
//! compared. The election is clean if an eligible leader replica is known to have kept its log.

use penstock_engine::Offset;

use crate::broker::{Brokers, is_active, is_after_first_release};
use crate::ids::NodeId;
use crate::partition::{LogIntegrity, Partition};

impl Partition {
    pub(super) fn elect(&mut self, brokers: &Brokers) {
        let in_sync = self
            .replicas
            .iter()
            .copied()
            .filter(|node| self.isr.contains(node));
        // `false` sorts first and the first minimum wins, so this is the first active member in the
        // order of the replicas, or the first member if none is active.
        if let Some(next) = in_sync.min_by_key(|node| !is_active(brokers, *node)) {
            self.leader = Some(next);
            self.may_have_lost = false;
        } else if let Some((winner, is_safe)) = self.compare_logs(brokers) {
            self.install(winner, is_safe, brokers);
        }
    }

    /// Makes a replica the leader, and the only member of an ISR that was empty.
    pub(super) fn install(&mut self, winner: NodeId, is_safe: bool, brokers: &Brokers) {
        self.leader = Some(winner);
        self.may_have_lost = !is_safe;
        self.isr = vec![winner];
        self.eligible.remove(&winner);
        let is_partial = self.reports.get(&winner).is_some_and(|it| it.is_partial);
        if is_partial || self.outdated.contains(&winner) {
            self.outdated = self.replicas.iter().copied().collect();
            self.outdated.remove(&winner);
        }
        if !is_safe {
            if is_after_first_release(brokers, winner) {
                self.keep_all_replicas();
            }
            // Until the minimum ISR is regained, the replicas whose logs were compared stay
            // eligible, in case the winner's disk fails. The records of the others are given up.
            let was_compared = |node: &NodeId| {
                is_active(brokers, *node)
                    && self
                        .reports
                        .get(node)
                        .is_some_and(|report| report.log.is_some())
            };
            self.eligible.retain(|node, _| was_compared(node));
            self.eligible
                .values_mut()
                .for_each(|integrity| *integrity = LogIntegrity::Suspect);
        }
    }

    /// The replica to elect when the ISR is empty, and whether it surely has every committed
    /// record.
    fn compare_logs(&self, brokers: &Brokers) -> Option<(NodeId, bool)> {
        if let [only] = self.replicas[..] {
            return (is_active(brokers, only) && !self.is_lost(only)).then_some((only, true));
        }
        let report = |node: &NodeId| self.reports.get(node).filter(|_| is_active(brokers, *node));
        let log = |node: &NodeId| report(node)?.log;
        let is_awaited = |node: &NodeId| is_active(brokers, *node) && report(node).is_none();
        // Of equal logs `max` takes the last, so go backwards to favour the preferred leader.
        let best_of = |include: &dyn Fn(&NodeId) -> bool| {
            let logs = self.replicas.iter().rev().filter(|node| include(node));
            logs.filter_map(|node| Some((*node, log(node)?)))
                .max_by_key(|(_, end)| *end)
        };

        // If one eligible log is whole, the best eligible log has every committed record. Even so,
        // wait for every active eligible replica to report, because recovery may have cut synced
        // records that lay above a lagging synced mark.
        let is_whole = |(node, integrity): (&NodeId, &LogIntegrity)| {
            report(node).is_some_and(|report| {
                report.log.is_some()
                    && (*integrity == LogIntegrity::Whole
                        || (*integrity == LogIntegrity::IfSynced && report.syncs_all))
            })
        };
        if self.eligible.keys().any(is_awaited) {
            return None;
        } else if self.eligible.iter().any(is_whole) {
            return best_of(&|node| self.eligible.contains_key(node)).map(|(node, _)| (node, true));
        }

        // The election is unclean. It takes the best log of all, but unless unclean elections are
        // enabled, it first waits for every eligible replica that may still have a log.
        let (winner, end) = best_of(&|_| true).filter(|_| !self.replicas.iter().any(is_awaited))?;
        let is_heard = |(node, integrity): (&NodeId, &LogIntegrity)| {
            let is_gone = report(node).is_some_and(|report| !report.may_return);
            log(node).is_some() || (*integrity == LogIntegrity::Suspect && is_gone)
        };
        let is_due = self.reports[&winner].allows_unclean || self.eligible.iter().all(is_heard);
        // An empty disk never wins over one that may have data.
        let may_win = end.offset > Offset(0) || self.may_start_empty(|node| log(node).is_some());
        (is_due && may_win).then_some((winner, false))
    }
}
