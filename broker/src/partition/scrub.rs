//! Reads a shard's replicas through, slowly, so that damage is found while a peer can still mend it.
//!
//! A damaged replica gives its log up only when enough others are in sync. Until then it serves on,
//! since one bad batch is a smaller harm than a partition that is offline.

use std::time::Duration;

use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Error, Log, Offset};
use rand::seq::SliceRandom;

use super::{Partition, Partitions, State};
use crate::config::Scrubber;

/// As much as is checked without a pause.
const STEP_BYTES: u32 = 256 << 10;
/// What opening and reading a tiny segment is taken to cost.
const LEAST_CHARGE_BYTES: u32 = 16 << 10;
/// Progress isn't stored, so a broker that is often restarted must not wait a whole interval.
const FIRST_PASS_AFTER: Duration = Duration::from_mins(10);

impl<D: Disk + Clock> Partitions<D> {
    /// Makes pass after pass, for ever, at this shard's share of the rate.
    pub async fn scrub(&self, scrubber: Scrubber, shards: usize) {
        let rate = scrubber.bytes_per_second as f64 / shards as f64;
        let mut pause = scrubber.interval.min(FIRST_PASS_AFTER);
        loop {
            self.site.disk().sleep(pause).await;
            pause = scrubber.interval;
            let mut ids = self.ids();
            // Passes that restarts cut short then don't all miss the same replicas.
            ids.shuffle(&mut rand::rng());
            for id in ids {
                if let Ok(partition) = self.get(id) {
                    partition.scrub(rate).await;
                }
            }
        }
    }
}

impl<D: Disk + Clock> Partition<D> {
    /// Checks what the log has now, unless it is closed first.
    async fn scrub(&self, bytes_per_second: f64) {
        let Some(log) = self.open_log() else {
            return;
        };
        let (mut from, end) = (Offset(0), log.ends().written);
        while from < end {
            let step = match log.scrub(from, STEP_BYTES).await {
                Ok(Some(step)) => step,
                Ok(None) | Err(Error::Stopped) => return,
                Err(damage @ Error::Damaged { .. }) => return self.note_damage(damage),
                Err(error) => {
                    return tracing::warn!("can't scrub partition {}: {error}", self.name);
                }
            };
            from = step.next_offset;
            let seconds = f64::from(step.bytes.max(LEAST_CHARGE_BYTES)) / bytes_per_second;
            (self.site.disk().sleep(Duration::from_secs_f64(seconds))).await;
        }
    }

    fn note_damage(&self, damage: Error) {
        let state = &mut *self.state.borrow_mut();
        if !self.can_be_spared(state) {
            tracing::error!(
                "partition {} serves on, because too few other replicas are in sync to rebuild it: {damage}",
                self.name
            );
        }
        state.damage = Some(Box::new(damage));
        self.bell.ring();
    }

    /// Stops a log that is known to be damaged, if the partition can do without it. A leader hands
    /// over first, or the `acks=1` records that it alone has would go with its log.
    pub(super) fn give_up_if_damaged(&self, state: &mut State<D>, log: &Log<D>) {
        if state.damage.is_none() {
            return;
        }
        let is_spare = self.can_be_spared(state);
        if let Some(leader) = &mut state.leader {
            let mut others = state.metadata.isr.iter().copied();
            leader.name_heir(others.find(|node| is_spare && *node != self.site.node));
        } else if let Some(damage) = state.damage.take_if(|_| is_spare) {
            log.condemn(*damage);
        }
    }

    /// Whether the others meet the minimum ISR, or are all in sync if they never could.
    fn can_be_spared(&self, state: &State<D>) -> bool {
        let (metadata, me) = (&state.metadata, self.site.node);
        let others = metadata.isr.iter().filter(|node| **node != me).count();
        others >= metadata.min_isr.min(metadata.replicas.len() - 1).max(1)
    }
}
