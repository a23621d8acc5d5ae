//! The loop that decides when checkpoints and retention run. They run behind the appends, and never
//! hold them up.

use super::Log;
use super::state::{Phase, State};
use crate::FlushPolicy;
use crate::disk::{Clock, Disk};
use crate::error::Error;

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn upkeep_loop(&self) -> Result<(), Error> {
        let is_asked = |state: &State<D::File>| {
            state.checkpoint_wanted || state.retention_limit.is_some() || state.phase != Phase::Open
        };
        // A checkpoint syncs, so a log that is never to sync gets none merely because time passes.
        let lags = |state: &State<D::File>| {
            state.synced > state.checkpointed && state.config.flush != FlushPolicy::NEVER
        };
        let clock = &self.volume.disk;
        let interval = self.volume.config.checkpoint_interval;

        let mut due = None;
        while self.until(|state| is_asked(state) || lags(state)).await {
            if lags(&self.state.borrow()) {
                let due = *due.get_or_insert_with(|| clock.now().saturating_add(interval));
                let timer = clock.sleep(due.saturating_sub(clock.now()));
                if !self.until_or(timer, is_asked).await {
                    break;
                }
            }
            let _permit = self.folder_lock.acquire().await;
            if self.is_stopped() {
                break;
            }
            let retention_limit = self.state.borrow_mut().retention_limit.take();
            if let Some(limit) = retention_limit {
                Box::pin(self.delete_expired(limit)).await?;
            }
            let closing = self.state.borrow().phase == Phase::Closing;
            let is_due = due.is_some_and(|due| clock.now() >= due);
            if closing || is_due || self.state.borrow().checkpoint_wanted {
                due = None;
                Box::pin(self.checkpoint()).await?;
            }
            if closing {
                self.abandon();
            }
        }
        Ok(())
    }
}
