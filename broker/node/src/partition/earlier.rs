//! Keeps the log that a replica had before it was copied afresh, until the new copy has passed it.
//!
//! Such an *earlier log* may have the last sound copy of a batch that is damaged on the leader,
//! perhaps unnoticed. The new copy then gets a placeholder, is mended from the earlier log once it
//! is in sync, and mends the others in turn. Nothing else reads an earlier log.
//!
//! Its segments go as the new copy passes them, so the two take little more room than one.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use penstock_engine::{CopyReply, Error, LeaderEpoch, Log, LogConfig, Offset};

use super::folders;
use super::lifecycle::WaitStep;
use super::log_dirs::EarlierFolder;
use super::replica::Replica;
use crate::env::Env;

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// An earlier log that fails this often, while the new one works, is left to the operator.
const MAX_FAILURES: u32 = 120;

impl<E: Env> Replica<E> {
    pub(super) fn has_earlier_logs(&self) -> bool {
        !self.shared.log_dirs.earlier(self.id).is_empty()
    }

    /// Keeps the earlier logs open for as long as `log` is, and deletes each when it is of no more
    /// use.
    pub(super) async fn keep_earlier_logs(&self, log: &Log<E::Disk>) {
        let folders = self.shared.log_dirs.earlier(self.id);
        join_all(folders.iter().map(|folder| self.keep_earlier(log, folder))).await;
    }

    /// Looks in the earlier logs for a copy of offsets that are damaged in `log`.
    pub(super) async fn copy_from_earlier(
        &self,
        log: &Log<E::Disk>,
        wanted: Range<Offset>,
    ) -> CopyReply {
        if !self.is_in_sync() {
            return CopyReply::Unknown;
        }
        let open = self.state.borrow().earlier_logs.clone();
        let mut refusal = match open.len() < self.shared.log_dirs.earlier(self.id).len() {
            true => CopyReply::Unknown,
            false => CopyReply::Absent,
        };
        for earlier in open {
            let bytes = self.shared.limits.push_bytes;
            match log.copy_from_earlier(&earlier, wanted.clone(), bytes).await {
                found @ CopyReply::Found(_) => return found,
                CopyReply::Unknown => refusal = CopyReply::Unknown,
                CopyReply::Damaged | CopyReply::Absent => {}
            }
        }
        refusal
    }

    async fn keep_earlier(&self, log: &Log<E::Disk>, folder: &EarlierFolder) {
        let mut failures = 0;
        while log.is_open() {
            let outcome = match failures < MAX_FAILURES {
                true => Box::pin(self.run_earlier(log, folder)).await,
                false => Box::pin(self.set_earlier_aside(folder)).await,
            };
            match outcome {
                Ok(()) => return self.update_copy_sources(&self.state.borrow()),
                Err(error) if error.is_shortage() => {}
                Err(error) => {
                    if failures == 0 {
                        tracing::warn!(
                            partition = %self.name,
                            "can't use the earlier log of {}: {error}",
                            self.name
                        );
                    }
                    failures += 1;
                }
            }
            self.pause_while_open(log).await;
        }
    }

    /// Returns when `log` closes, or the earlier log is gone.
    async fn run_earlier(&self, log: &Log<E::Disk>, folder: &EarlierFolder) -> Result<(), Error> {
        let store = &self.shared.stores[folder.log_dir];
        let name = &folder.name;
        let topic = self.id.topic;
        let open = || store.open(name, topic, LeaderEpoch(i32::MAX), LogConfig::default());
        let mut opened = open().await;
        if matches!(opened, Err(Error::Damaged { .. })) && store.salvage(name, topic).await? {
            opened = open().await;
        }
        let earlier = match opened {
            Err(error @ Error::Damaged { .. }) => {
                tracing::error!(
                    partition = %self.name,
                    "can't use the earlier log of {}: {error}",
                    self.name
                );
                return self.set_earlier_aside(folder).await;
            }
            opened => Rc::new(opened?),
        };
        // An earlier log has no peers, but its damaged ranges may turn out to be sound when they
        // are read again.
        earlier.mend_from(Vec::new());
        self.state.borrow_mut().earlier_logs.push(earlier.clone());
        let trimming = async {
            let is_spent = self.trim_earlier(log, &earlier).await;
            earlier.abandon();
            is_spent
        };
        let (outcome, is_spent) = join(earlier.run(|| ()), trimming).await;
        (self.state.borrow_mut().earlier_logs).retain(|other| !Rc::ptr_eq(other, &earlier));
        match is_spent {
            true => folders::delete_earlier(&self.shared, self.id, folder).await,
            false => outcome,
        }
    }

    async fn set_earlier_aside(&self, folder: &EarlierFolder) -> Result<(), Error> {
        folders::keep_damaged(&self.shared, folder.location()).await?;
        self.shared.log_dirs.forget_earlier(self.id, folder);
        Ok(())
    }

    /// Deletes from `earlier` what `log` has, while both are open. Gives true if the rest can go
    /// too.
    async fn trim_earlier(&self, log: &Log<E::Disk>, earlier: &Log<E::Disk>) -> bool {
        let mut caught_up_at = None;
        while log.is_open() && earlier.is_open() {
            let whole_until = log.whole_until();
            if whole_until >= earlier.ends().log_end_offset {
                return true;
            }
            earlier.delete_before(whole_until);
            if self.is_in_sync() {
                let caught_up_at = *caught_up_at.get_or_insert(log.ends().held);
                if !log.may_need_earlier(earlier, caught_up_at).await {
                    return true;
                }
            }
            self.pause_while_open(log).await;
        }
        false
    }

    fn is_in_sync(&self) -> bool {
        self.state.borrow().metadata.isr.contains(&self.shared.node)
    }

    async fn pause_while_open(&self, log: &Log<E::Disk>) {
        let until = self.shared.now() + CHECK_INTERVAL;
        self.wait(|_| match log.is_open() && self.shared.now() < until {
            true => WaitStep::Continue(Some(until)),
            false => WaitStep::Break(()),
        })
        .await;
    }
}
