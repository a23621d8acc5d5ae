//! A partition's task: it opens the log, runs it, and closes or deletes it.
//!
//! A log that fails takes its partition offline until the broker restarts, and the others go on.
//! The exception is a lack of disk space or descriptors, which loses nothing and may pass.

use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::select;
use penstock_engine::{Error, FlushPolicy, LogConfig};

use super::{Fate, Log, Partition, Status, Store, folders};
use crate::config::TopicConfig;
use crate::failure::Failure;
use crate::metadata::Image;

const REOPEN_AFTER: Duration = Duration::from_secs(1);

impl Partition {
    /// Serves until told to end. Gives false if the log couldn't be closed cleanly.
    pub(super) async fn live(
        self: Rc<Self>,
        store: Rc<Store>,
        config: Result<TopicConfig, String>,
        image: Arc<Image>,
    ) -> bool {
        let clean = match config {
            Ok(config) => {
                self.serve_until_ended(&store, log_config(&config), image)
                    .await
            }
            Err(cause) => {
                tracing::error!("partition {} is offline: {cause}", self.name);
                self.set_status(Status::Offline(Failure::Storage));
                true
            }
        };
        self.ended().await;
        self.set_status(Status::Offline(Failure::NotLeader));
        if self.fate.get() == Fate::Delete {
            folders::delete(&store, &self.name, self.id.topic).await;
        }
        clean
    }

    /// Has the task finish. It takes effect even while the log is being opened.
    pub(super) fn end(&self, fate: Fate) {
        self.fate.set(fate);
        self.changed.notify(usize::MAX);
        if let Some(log) = self.open_log() {
            self.apply_fate(&log);
        }
    }

    async fn serve_until_ended(
        &self,
        store: &Rc<Store>,
        config: LogConfig,
        image: Arc<Image>,
    ) -> bool {
        let (mut image, mut reported) = (Some(image), None);
        loop {
            let Err(error) = self.serve(store, &config, &mut image).await else {
                return true;
            };
            let was_online = self.open_log().is_some();
            self.set_status(Status::Offline(self.offline_failure()));
            let cause = error.to_string();
            if was_online || reported.as_ref() != Some(&cause) {
                tracing::error!("partition {} is offline: {cause}", self.name);
                reported = Some(cause);
            }
            if self.fate.get() != Fate::Serve {
                return !was_online;
            } else if !error.is_shortage() {
                return true;
            }
            select(pin!(compio::time::sleep(REOPEN_AFTER)), pin!(self.ended())).await;
        }
    }

    /// `image` is needed only until the folder is known to be this partition's.
    async fn serve(
        &self,
        store: &Rc<Store>,
        config: &LogConfig,
        image: &mut Option<Arc<Image>>,
    ) -> Result<(), Error> {
        let open = || {
            store.open(
                &self.name,
                self.id.topic,
                self.leader_epoch(),
                config.clone(),
            )
        };
        let log = match (open().await, &*image) {
            (Err(Error::OtherTopic { topic_id, .. }), Some(image)) => {
                Box::pin(folders::clear_away(
                    store,
                    &self.name,
                    Some(topic_id),
                    image,
                ))
                .await?;
                open().await?
            }
            (opened, _) => opened?,
        };
        *image = None;
        let log = Rc::new(log);
        self.set_status(Status::Online(log.clone()));
        self.apply_fate(&log);
        log.run(|| self.on_held(&log)).await
    }

    fn apply_fate(&self, log: &Log) {
        match self.fate.get() {
            Fate::Serve => {}
            Fate::Close => log.close(),
            Fate::Delete => log.abandon(),
        }
    }

    async fn ended(&self) {
        while self.fate.get() == Fate::Serve {
            self.changed.listen().await;
        }
    }
}

fn log_config(topic: &TopicConfig) -> LogConfig {
    let mut config = LogConfig::default();
    config.flush = FlushPolicy {
        messages: topic.flush_messages,
        interval: topic.flush_interval,
    };
    config.segment_bytes = topic.segment_bytes;
    config.segment_age = topic.segment_age;
    config.retention_bytes = topic.retention_bytes;
    config.retention_age = topic.retention_age;
    config.index_interval_bytes = topic.index_interval_bytes;
    config
}
