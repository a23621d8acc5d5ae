//! Commits to the metadata quorum, and waits for the images that result to reach every shard.

use std::sync::Arc;
use std::time::Duration;

use penstock_metadata::{Command, Image, Outcome};
use penstock_quorum::{AdminRequest, QuorumState};

use super::node::STUCK_AFTER_SECONDS;
use super::shard::Context;
use crate::env::Env;
use crate::failure::Failure;

impl<E: Env> Context<E> {
    /// Records that every shard has the image with this version.
    pub fn mark_published(&self, version: u64) {
        self.published_version.set(version);
        self.published.notify(usize::MAX);
    }

    /// Commits a command, and waits until a request on any shard would see its effect.
    pub async fn commit(&self, command: Command) -> Result<Outcome, Failure> {
        let (reply_handle, answer) = self.shard_sender.reply_channel();
        let mailboxes = self.shard_sender.mailboxes.clone();
        self.env()
            .submit(command, move |done| mailboxes.answer(reply_handle, done));
        let (outcome, version) = answer.await?;
        // A block of producer ids can be used at once, whichever image the shards have.
        while self.published_version.get() < version && !matches!(outcome, Outcome::ProducerIds(_))
        {
            self.published.listen().await;
        }
        Ok(outcome)
    }

    /// Asks the quorum's leader for the quorum's state, after the change to its voters, if any.
    pub async fn consult(&self, request: AdminRequest) -> Result<QuorumState, Failure> {
        let (reply_handle, answer) = self.shard_sender.reply_channel();
        let mailboxes = self.shard_sender.mailboxes.clone();
        self.env()
            .consult(request, move |done| mailboxes.answer(reply_handle, done));
        answer
            .await?
            .map_err(|refusal| Failure::InvalidRequest(refusal.to_string()))
    }

    /// Waits for an image that has all that was committed before the call.
    pub async fn catch_up(&self) -> Result<Arc<Image>, Failure> {
        let version = self.consult(AdminRequest::Describe).await?.version;
        let caught_up = self.await_image(|image| image.version >= version);
        let timeout = Duration::from_secs(STUCK_AFTER_SECONDS);
        let image = self.env().timeout(timeout, caught_up).await;
        image.ok_or(Failure::TimedOut)
    }

    /// Waits for an image that meets `condition`, and that every shard has.
    pub async fn await_image(&self, condition: impl Fn(&Image) -> bool) -> Arc<Image> {
        let mut image = self.view().image.clone();
        while !condition(&image) {
            self.published.listen().await;
            image = self.view().image.clone();
        }
        while self.published_version.get() < image.version {
            self.published.listen().await;
        }
        image
    }
}
