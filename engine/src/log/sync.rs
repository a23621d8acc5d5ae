//! Group commit.
//!
//! One sync is in flight at a time, beside the writes. It covers what was written before it was
//! submitted, and nothing that completes later; that goes into the next, which starts at once.
//!
//! A failed sync is never tried again. The kernel reports the failure once and marks the pages
//! clean, so a second try would succeed for data that is gone.

use std::mem::take;

use super::Log;
use crate::disk::{Clock, Disk};
use crate::error::{At, Error};

impl<D: Disk + Clock> Log<D> {
    pub(super) async fn sync_loop(&self, on_held: &impl Fn()) -> Result<(), Error> {
        while self.sync_is_due().await {
            self.sync_written().await?;
            if self.update(|state| state.advance_held(&self.config.flush)) {
                on_held();
            }
        }
        Ok(())
    }

    /// Waits until a sync should start. Gives false if the log stops first.
    async fn sync_is_due(&self) -> bool {
        let (policy, clock) = (&self.config.flush, &self.volume.disk);
        let Some(interval) = policy.interval else {
            return self.until(|state| state.is_sync_due(policy)).await;
        };
        self.until(|state| state.dirty_since.is_some() || state.is_sync_due(policy))
            .await;
        let waited = self
            .state
            .borrow()
            .dirty_since
            .map_or(interval, |since| clock.now() - since);
        let timer = clock.sleep(interval.saturating_sub(waited));
        self.until_or(timer, |state| state.is_sync_due(policy))
            .await
    }

    async fn sync_written(&self) -> Result<(), Error> {
        let disk = &self.volume.disk;
        let (covered, files, folder) = self.update(|state| {
            state.dirty_since = None;
            (
                state.written,
                take(&mut state.dirty_files),
                take(&mut state.dirty_folder),
            )
        });
        for (base, file) in files {
            if let Err(source) = disk.sync(&file).await {
                return Err(Error::Sync {
                    path: self.path(base),
                    source,
                });
            }
        }
        if folder {
            disk.sync_folder(&self.folder).await.synced(&self.folder)?;
        }
        self.state.borrow_mut().synced = covered;
        Ok(())
    }
}
