//! Keeps a replica's role, leader or follower, in step with the metadata and with its log's status.

use penstock_config::TopicConfig;
use penstock_metadata as metadata;
use penstock_replication::{Follower, Leader};

use super::replica::Replica;
use super::state::{State, Status, Verification};
use crate::env::Env;
use crate::failure::Failure;

impl<E: Env> Replica<E> {
    /// Takes later metadata and settings. `SharedState` must already have the image that they are
    /// from.
    pub(super) fn update(
        &self,
        metadata: &metadata::Partition,
        config: &Result<TopicConfig, String>,
    ) {
        // `StateCell` answers the waiting produces when this first borrow ends. Any that their
        // callbacks add are failed by `step_down_and_wake_fetches`.
        if metadata.leader_epoch != self.leader_epoch() {
            self.state
                .borrow_mut()
                .drop_leader_and_fail_produces(&Failure::NotLeader);
        }
        {
            let state = &mut *self.state.borrow_mut();
            if metadata.leader_epoch != state.metadata.leader_epoch {
                state.step_down_and_wake_fetches(&Failure::NotLeader);
                state.follower = Follower::default();
                self.opened.notify(usize::MAX);
            }
            if !metadata.isr.contains(&self.shared.node) {
                state.notify_watchers();
            }
            self.report_change(&state.metadata, metadata);
            self.give_up_damage_if_moved(state, metadata);
            if metadata.reassignment != state.metadata.reassignment {
                state.verification = Verification::NotBegun;
            }
            let has_moved = metadata.partition_epoch != state.metadata.partition_epoch;
            state.metadata = metadata.clone();
            if has_moved {
                self.update_copy_sources(state);
            }
            self.reconfigure(state, config);
            match &mut state.leader {
                Some(leader) => leader.update(metadata, &self.shared.image.borrow()),
                None => self.lead_if_named(state),
            }
        }
        self.notify.notify_one();
    }

    fn report_change(&self, old: &metadata::Partition, new: &metadata::Partition) {
        if new.leader != Some(self.shared.node) {
            return;
        }
        self.shared.changes.borrow_mut().count(old, new);
        let name = &self.name;
        let epoch = new.leader_epoch;
        let isr = || new.isr.iter().map(|node| node.0).collect::<Vec<_>>();
        if epoch != old.leader_epoch && new.may_have_lost {
            tracing::error!(
                partition = %self.name,
                "unclean election: leading {name} from epoch {epoch} without proof of having every committed record, so some may be lost"
            );
        } else if epoch != old.leader_epoch {
            tracing::info!(
                partition = %self.name,
                "leading {name} from epoch {epoch}, with ISR {:?}",
                isr()
            );
        } else if new.isr != old.isr {
            tracing::info!(partition = %self.name, "the ISR of {name} is now {:?}", isr());
        }
    }

    fn lead_if_named(&self, state: &mut State<E::Disk>) {
        let shared = &self.shared;
        let image = self.shared.image.borrow();
        // The metadata may name a later incarnation, which has taken this node id over.
        let is_current = image
            .brokers
            .get(&shared.node)
            .is_some_and(|broker| broker.epoch == shared.broker_epoch);
        if let Some(log) = state
            .log()
            .filter(|_| is_current && state.metadata.leader == Some(shared.node))
        {
            log.forget_beyond_end();
            let leader = Leader::new(
                shared.node,
                shared.limits.clone(),
                &state.metadata,
                &image,
                &**log,
                state.high_watermark,
            );
            state.leader = Some(leader);
        }
    }

    /// Changes the log's status, and then retries the appends that waited for it to open.
    pub(super) fn set_status(&self, status: Status<E::Disk>) {
        // `StateCell` answers the waiting produces when this first borrow ends. Any that their
        // callbacks add are failed by `step_down_and_wake_fetches`.
        if let Status::Offline(failure) = &status {
            self.state
                .borrow_mut()
                .drop_leader_and_fail_produces(failure);
        }
        let previous = {
            let state = &mut *self.state.borrow_mut();
            match &status {
                Status::Online(log) if state.metadata.replicas.len() == 1 => {
                    state.high_watermark = log.ends().held
                }
                Status::Online(log) => {
                    state.high_watermark = state
                        .high_watermark
                        .max(log.committed())
                        .max(log.ends().start)
                        .min(log.ends().held)
                }
                Status::Offline(failure) => state.step_down_and_wake_fetches(failure),
                Status::Opening(_) => {}
            }
            state.copy_requests.clear();
            state.verification = Verification::NotBegun;
            let previous = std::mem::replace(&mut state.status, status);
            self.update_copy_sources(state);
            self.lead_if_named(state);
            previous
        };
        if let Status::Opening(backlog) = previous {
            for queued in backlog.appends {
                self.append(queued.batch, queued.acks, queued.acknowledge);
            }
        }
        self.opened.notify(usize::MAX);
    }
}
