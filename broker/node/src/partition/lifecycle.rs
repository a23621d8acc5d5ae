//! A partition's task: it opens the log, runs it, reopens it if it fails, and closes or deletes it.
//!
//! | What goes wrong | The only replica | One of several |
//! |---|---|---|
//! | No disk space or descriptors | opens again when there are | withdraws, then the same |
//! | A write or sync fails | offline until a restart | withdraws, then the same |
//! | Damaged batches | serves the rest | the same, and is [mended](super::mending) |
//! | The last segment is short or gone | offline, nothing cut | withdraws, opens, and is mended |
//! | Damage that no checkpoint bounds | offline, nothing cut | withdraws; a leader rebuilds it |
//! | A journal can't be replayed | offline until a restart | withdraws, then the same |
//! | Its folder is gone | offline until back or given up | withdraws; a leader rebuilds it |
//! | Its data folder may be a missing one | offline until a restart | withdraws, then the same |
//!
//! Withdrawing is committed in the quorum before the folder is touched, so a crash can't make a
//! replica that has lost records look whole.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use futures_util::future::join;
use penstock_config::TopicConfig;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::{Error, FlushPolicy, Log, LogConfig};
use penstock_metadata::{Change, LogIntegrity};
use penstock_replication::earliest;

use super::folders;
use super::log_dirs::Location;
use super::proposals::Unusable;
use super::replica::Replica;
use super::state::{DesiredState, State, Status};
use crate::env::Env;
use crate::failure::Failure;
use crate::notify::Alarm;

const REOPEN_AFTER: Duration = Duration::from_secs(1);

/// Whether a wait is over, or else when to look again if nothing happens first.
pub(super) type WaitStep = std::ops::ControlFlow<(), Option<Duration>>;

impl<E: Env> Replica<E> {
    /// Serves until told to end. `existed` says that the partition is older than this process.
    /// Gives false if the log couldn't be closed cleanly.
    pub(super) async fn run(self: Rc<Self>, existed: bool) -> bool {
        let unusable = self.state.borrow().config.clone().err();
        if let Some(cause) = unusable {
            tracing::error!(partition = %self.name, "partition {} is offline: {cause}", self.name);
            self.set_status(Status::Offline(Failure::Storage));
            self.withdraw(LogIntegrity::IfSynced, false).await;
            self.wait(|state| match state.config {
                Ok(_) => WaitStep::Break(()),
                Err(_) => WaitStep::Continue(self.report(state, Err(Unusable::ForNow))),
            })
            .await;
        }
        let clean = self.serve_until_ended(existed).await;
        self.wait(|_| WaitStep::Continue(None)).await;
        self.set_status(Status::Offline(Failure::NotLeader));
        if let (DesiredState::Delete, Ok(location)) = (self.desired_state(), self.location()) {
            folders::delete(&self.shared, location, self.id).await;
        }
        clean
    }

    /// Makes the task close or delete the log, and finish. It takes effect even while the log is
    /// being opened.
    pub(super) fn end(&self, desired_state: DesiredState) {
        self.state.borrow_mut().desired_state = desired_state;
        self.notify.notify_one();
        if let Some(log) = self.open_log() {
            self.apply_desired_state(&log);
        }
    }

    /// Takes the topic's latest settings. With any that can't be honoured, the last good ones stay.
    pub(super) fn reconfigure(
        &self,
        state: &mut State<E::Disk>,
        config: &Result<TopicConfig, String>,
    ) {
        if config.is_ok() && state.config != *config {
            state.config = config.clone();
            if let Some(log) = state.log() {
                log.reconfigure(log_config(state));
            }
        }
    }

    async fn serve_until_ended(&self, existed: bool) -> bool {
        let mut is_checked = false;
        let mut reported = None;
        while self.desired_state() == DesiredState::Serve {
            let served = {
                let serving = pin!(self.serve(existed, &mut is_checked));
                self.with_open_timeout(serving).await
            };
            let Err(error) = served else {
                continue;
            };
            let was_online = self.open_log().is_some();
            let cause = error.to_string();
            if was_online || reported.as_ref() != Some(&cause) {
                tracing::error!(
                    partition = %self.name,
                    "partition {} is offline: {cause}",
                    self.name
                );
                reported = Some(cause);
            }
            self.go_offline(&error);
            if self.desired_state() != DesiredState::Serve {
                return !was_online;
            }
            Box::pin(self.withdraw_and_await_reopening(&error)).await;
        }
        true
    }

    /// Opens the log and runs it until it closes. If it closed for a truncation, this makes that.
    async fn serve(&self, existed: bool, is_checked: &mut bool) -> Result<(), Error> {
        let location = self.location()?;
        let store = &self.shared.stores[location.log_dir];
        if !*is_checked {
            Box::pin(self.check_folder(location, existed)).await?;
            if self.desired_state() != DesiredState::Serve {
                return Ok(());
            }
            *is_checked = true;
        }
        let open = || {
            store.open(
                &self.name,
                self.id.topic,
                self.leader_epoch(),
                log_config(&self.state.borrow()),
            )
        };
        let log = Rc::new(match open().await {
            Err(Error::OtherTopic { topic_id, .. }) => {
                Box::pin(folders::clear_away(&self.shared, location, Some(topic_id))).await?;
                open().await?
            }
            opened => opened?,
        });
        self.await_announcement().await;
        // The settings may have changed while the log was being opened.
        log.reconfigure(log_config(&self.state.borrow()));
        self.set_status(Status::Online(log.clone()));
        self.apply_desired_state(&log);
        let keeping = Box::pin(self.keep_earlier_logs(&log));
        join(self.drive(&log), keeping).await.0?;
        Box::pin(self.apply_truncation(location, &log)).await
    }

    /// Does `work`, and resigns if this replica is named leader and its log stays closed: its disk
    /// may be stuck, and there is no `Leader` yet to notice.
    async fn with_open_timeout<T>(&self, mut work: Pin<&mut impl Future<Output = T>>) -> T {
        let mut alarm = Alarm::default();
        let mut resigns_at = None;
        let mut check = |state: &mut State<E::Disk>| {
            let is_awaited = matches!(state.status, Status::Opening(_))
                && state.metadata.leader == Some(self.shared.node)
                && state.metadata.isr.len() > 1;
            if !is_awaited {
                resigns_at = None;
                return None;
            }
            let now = self.shared.now();
            let timeout = self.shared.limits.max_lag / 2;
            match *resigns_at.get_or_insert(now.saturating_add(timeout)) {
                at if now < at && !self.is_disk_unusable() => Some(at),
                _ => Some(self.propose_with_retry(state, Change::Withdraw(LogIntegrity::Whole))),
            }
        };
        poll_fn(|task| {
            self.notify.listen(task);
            let outcome = work.as_mut().poll(task);
            let disk = self.shared.disk();
            while outcome.is_pending()
                && alarm.has_fired(check(&mut self.state.borrow_mut()), disk, task)
            {}
            outcome
        })
        .await
    }

    fn location(&self) -> Result<Location<'_>, Error> {
        let name = &self.name;
        match &self.log_dir {
            Ok(log_dir) => Ok(Location {
                log_dir: *log_dir,
                name,
            }),
            Err(cause) => Err(Error::Io {
                action: "open",
                path: name.into(),
                source: std::io::Error::other(cause.clone()),
            }),
        }
    }

    fn go_offline(&self, error: &Error) {
        self.shared.has_failed.set(true);
        let is_local = matches!(error, Error::Damaged { .. } | Error::NewerFormat { .. });
        if let Some(log_dir) = self.log_dir().filter(|_| !is_local && !error.is_shortage()) {
            self.shared.log_dirs.note_failure(log_dir);
        }
        let failure = {
            let state = &mut *self.state.borrow_mut();
            state.follower.give_up(None);
            state.truncation = None;
            state.offline_failure()
        };
        self.set_status(Status::Offline(failure));
    }

    /// Withdraws a replica whose log has failed, and salvages the log if it is damaged. Returns
    /// when the log is worth opening again, or the partition has ended.
    async fn withdraw_and_await_reopening(&self, error: &Error) {
        let is_damaged = matches!(error, Error::Damaged { .. });
        let integrity = if is_damaged || matches!(error, Error::JournalDamaged { .. }) {
            LogIntegrity::Suspect
        } else {
            LogIntegrity::IfSynced
        };
        self.withdraw(integrity, true).await;
        let salvaged = match is_damaged {
            true => self.salvage().await,
            false => Ok(false),
        };
        // A disk that fails now shows nothing about what the log still has.
        let error = match &salvaged {
            Ok(true) => return,
            Ok(false) => error,
            Err(failure) => failure,
        };
        let unusable = match error {
            Error::Damaged { .. } => Unusable::ForGood,
            _ => Unusable::ForNow,
        };
        let reopen_at = error
            .is_shortage()
            .then(|| self.shared.now() + REOPEN_AFTER);
        let me = self.shared.node;
        let mut rebuilds = false;
        let is_time = |state: &mut State<E::Disk>| {
            // It was the only replica when it failed, and has been given others since.
            if state.metadata.replicas.len() > 1 && !state.metadata.has_withdrawn(me, integrity) {
                return WaitStep::Continue(Some(
                    self.propose_with_retry(state, Change::Withdraw(integrity)),
                ));
            }
            rebuilds = unusable == Unusable::ForGood
                && state.metadata.leader.is_some_and(|leader| leader != me);
            if rebuilds || reopen_at.is_some_and(|at| at <= self.shared.now()) {
                return WaitStep::Break(());
            }
            WaitStep::Continue(earliest(reopen_at, self.report(state, Err(unusable))))
        };
        self.wait(is_time).await;
        if let (true, DesiredState::Serve, Ok(location)) =
            (rebuilds, self.desired_state(), self.location())
        {
            self.state.borrow_mut().high_watermark = Default::default();
            if let Err(error) = folders::keep_damaged(&self.shared, location).await {
                tracing::error!(
                    partition = %self.name,
                    "can't rebuild partition {}: {error}",
                    self.name
                );
                self.shared.disk().sleep(REOPEN_AFTER).await;
            }
        }
    }

    /// Lets a log open that has lost its end, and says whether it can. An only replica stays
    /// offline instead, since it could give out offsets that it has given before.
    async fn salvage(&self) -> Result<bool, Error> {
        let is_suspect = {
            let metadata = &self.state.borrow().metadata;
            metadata.replicas.len() > 1
                && metadata.has_withdrawn(self.shared.node, LogIntegrity::Suspect)
        };
        let (true, DesiredState::Serve, Ok(location)) =
            (is_suspect, self.desired_state(), self.location())
        else {
            return Ok(false);
        };
        let salvaged = self.shared.stores[location.log_dir].salvage(&self.name, self.id.topic);
        salvaged.await.inspect_err(|error| {
            tracing::error!(
                partition = %self.name,
                "can't salvage partition {}: {error}",
                self.name
            );
        })
    }

    /// Waits until the quorum has this replica out of the ISR, and trusts its log no more than
    /// `integrity`.
    ///
    /// If the replica `may_have_acknowledged` anything, the leader could be proposing it for the
    /// ISR on the strength of that. So the partition epoch has to move too, which voids the
    /// proposal and the acknowledgements.
    pub(super) async fn withdraw(&self, integrity: LogIntegrity, may_have_acknowledged: bool) {
        let me = self.shared.node;
        let failed_at = self.state.borrow().metadata.partition_epoch;
        self.state.borrow_mut().last_proposal = None;
        let is_done = |state: &mut State<E::Disk>| {
            let has_moved = !may_have_acknowledged || state.metadata.partition_epoch > failed_at;
            if state.metadata.replicas.len() == 1
                || (has_moved && state.metadata.has_withdrawn(me, integrity))
            {
                return WaitStep::Break(());
            }
            WaitStep::Continue(Some(
                self.propose_with_retry(state, Change::Withdraw(integrity)),
            ))
        };
        self.wait(is_done).await;
    }

    /// Calls `check` whenever the task is woken or the deadline from `check` comes, until it breaks
    /// or the partition ends.
    pub(super) async fn wait(&self, mut check: impl FnMut(&mut State<E::Disk>) -> WaitStep) {
        let mut alarm = Alarm::default();
        poll_fn(|task| {
            self.notify.listen(task);
            while self.desired_state() == DesiredState::Serve
                && let WaitStep::Continue(deadline) = check(&mut self.state.borrow_mut())
            {
                if !alarm.has_fired(deadline, self.shared.disk(), task) {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
    }

    fn desired_state(&self) -> DesiredState {
        self.state.borrow().desired_state
    }

    fn apply_desired_state(&self, log: &Log<E::Disk>) {
        match self.desired_state() {
            DesiredState::Serve => {}
            DesiredState::Close => log.close(),
            DesiredState::Delete => log.abandon(),
        }
    }
}

fn log_config<D: Disk>(state: &State<D>) -> LogConfig {
    let topic = (state.config.as_ref()).expect("a log is opened only with usable settings");
    let mut config = LogConfig::default();
    config.flush = FlushPolicy {
        messages: topic.flush_messages,
        interval: topic.flush_interval,
    };
    config.segment_bytes = topic.segment_bytes;
    config.segment_age = topic.segment_age;
    config.retention_bytes = topic.retention_bytes;
    config.retention_age = topic.retention_age;
    config.compaction = topic.compaction.clone();
    config.uses_reserve = topic.uses_reserve;
    config.index_interval_bytes = topic.index_interval_bytes;
    config
}
