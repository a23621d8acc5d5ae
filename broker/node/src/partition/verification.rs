//! Reads a replica through before a reassignment that only removes others may finish.
//!
//! The replicas to be removed may have the last sound copies of batches whose damage here nobody
//! has noticed. A reassignment that adds a replica needs none of this, since the new one checks all
//! that it copies.

use std::time::Duration;

use penstock_engine::Log;
use penstock_engine::disk::Clock;

use super::replica::Replica;
use super::state::{State, Verification};
use crate::env::Env;

const STEP_BYTES: u32 = 256 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

impl<E: Env> Replica<E> {
    /// Whether this replica must still be read through. The quorum lists it as mending meanwhile.
    pub(super) fn owes_verification(&self, state: &State<E::Disk>) -> bool {
        let metadata = &state.metadata;
        let me = &self.shared.node;
        (metadata.reassignment.as_ref()).is_some_and(|it| it.verifiers().contains(me))
            && metadata.mending.contains(me)
            && state.verification != Verification::Done
    }

    /// The work of a verification, if one is due to begin.
    pub(super) fn begin_verification<'a>(
        &'a self,
        state: &mut State<E::Disk>,
        log: &'a Log<E::Disk>,
    ) -> Option<impl Future<Output = ()> + use<'a, E>> {
        if state.verification != Verification::NotBegun || !self.owes_verification(state) {
            return None;
        }
        let begun = Verification::UnderWay(state.metadata.partition_epoch);
        state.verification = begun;
        Some(self.verify(log, begun))
    }

    async fn verify(&self, log: &Log<E::Disk>, begun: Verification) {
        let mut from = log.ends().start;
        let until = log.ends().written;
        while self.state.borrow().verification == begun {
            if from >= until {
                self.state.borrow_mut().verification = Verification::Done;
                return;
            }
            let reached = log.verify(from, STEP_BYTES).await;
            if std::mem::replace(&mut from, reached) == reached {
                self.shared.disk().sleep(RETRY_AFTER).await;
            }
        }
    }
}
