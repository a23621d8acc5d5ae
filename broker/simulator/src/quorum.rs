//! The quorum, as a committed log with the real [`Image`] and [`Liveness`].
//!
//! Proposals are delayed, lost and repeated on their way, and each node learns of each image in its
//! own time. During an outage nothing is committed, and afterwards there is a new leader.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_channel::oneshot;
use penstock_metadata::{Command, Image, NodeId, Outcome, Partition};
use penstock_quorum::liveness::{Event, Liveness};
use penstock_replication::Lane;

use super::cluster::Cluster;
use super::ms;
use super::network::QUORUM;
use super::plan::partition_id;

/// The longest that a node waits for a command's outcome.
const COMMIT_TIMEOUT: Duration = ms(500);
const SESSION_TIMEOUT: Duration = ms(800);
const HEARTBEAT_INTERVAL: Duration = ms(200);

pub(super) fn partition_in(image: &Image, topic: usize) -> Option<&Partition> {
    image
        .topic_by_id(partition_id(topic).topic)?
        .partitions
        .first()
}

impl Cluster {
    pub fn image(&self) -> Arc<Image> {
        self.quorum.image.borrow().clone()
    }

    /// A topic's partition, as committed.
    pub fn committed(&self, topic: usize) -> Partition {
        partition_in(&self.image(), topic)
            .expect("the topic exists")
            .clone()
    }

    /// Proposes a command for a node. As the real quorum does, it gives the node an image that has
    /// the command before it gives the outcome and that image's version.
    pub async fn await_commit(
        self: Rc<Self>,
        from: NodeId,
        command: Command,
    ) -> Option<(Outcome, u64)> {
        match self
            .within(COMMIT_TIMEOUT, self.propose(from, command))
            .await?
        {
            Ok((outcome, image)) => {
                let version = image.version;
                self.take_image(from, image);
                Some((outcome, version))
            }
            Err(_) => {
                let share = self.rng().f64();
                self.sleep(COMMIT_TIMEOUT.mul_f64(share)).await;
                None
            }
        }
    }

    /// Sends a command to the quorum. The channel closes if the command or its outcome is lost.
    pub fn propose(
        self: &Rc<Self>,
        from: NodeId,
        command: Command,
    ) -> oneshot::Receiver<(Outcome, Arc<Image>)> {
        let (answer, outcome) = oneshot::channel();
        if let Some(delay) = self.duplicate_delay() {
            let command = command.clone();
            self.after(delay, move |cluster| drop(cluster.commit(&command)));
        }
        if let Some(delay) = self.transit(from, QUORUM, Lane::Live).arrival() {
            self.after(delay + self.some_millis(0..=10), move |cluster| {
                if let Some(outcome) = cluster.commit(&command)
                    && let Some(delay) = cluster.transit(QUORUM, from, Lane::Answers).arrival()
                {
                    let image = cluster.image();
                    cluster.after(delay, move |_| drop(answer.send((outcome, image))));
                }
            });
        }
        outcome
    }

    /// Applies a command at once, checks what it changed, and publishes the image. Returns `None`
    /// during an outage.
    pub fn commit(self: &Rc<Self>, command: &Command) -> Option<Outcome> {
        if self.is_quorum_down() {
            return None;
        }
        let before = self.image();
        let mut image = Image::clone(&before);
        let outcome = image.apply(before.version + 1, command);
        let image = Arc::new(image);
        self.quorum.image.replace(image.clone());
        self.trace(format_args!("commit {} {command:?}", image.version));
        for topic in self.topics() {
            if let Some((old, new)) = partition_in(&before, topic).zip(partition_in(&image, topic))
                && old.partition_epoch != new.partition_epoch
            {
                self.trace(format_args!("t{topic} is {new:?}"));
                self.check_change(topic, old, new);
            }
        }
        self.ids().for_each(|node| self.publish(node));
        Some(outcome)
    }

    /// Sends a node the latest image. It is never lost, but a newer one may overtake it.
    pub fn publish(self: &Rc<Self>, node: NodeId) {
        let image = self.image();
        let delay = self.transit(QUORUM, node, Lane::Live).delay;
        let lag = self.some_millis(0..=self.quorum.image_lag.get());
        self.after(delay + lag, move |cluster| cluster.take_image(node, image));
    }

    pub async fn send_heartbeats(
        self: Rc<Self>,
        node: NodeId,
        epoch: i64,
        is_healthy: impl Fn() -> bool,
    ) {
        loop {
            let process = self.node(node).process().filter(|_| is_healthy());
            if let Some(version) = process.and_then(|process| process.image_version.get()) {
                self.heartbeat(node, epoch, version);
            }
            self.sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    fn heartbeat(self: &Rc<Self>, node: NodeId, epoch: i64, version: u64) {
        if let Some(delay) = self.transit(node, QUORUM, Lane::Answers).arrival() {
            self.after(delay, move |cluster| {
                cluster.observe(Event::Heartbeat {
                    node,
                    epoch,
                    version,
                })
            });
        }
    }

    pub async fn watch_liveness(self: Rc<Self>) {
        loop {
            let deadline = self.step_liveness(Event::Timer);
            self.sleep(deadline - self.now()).await;
        }
    }

    pub fn observe(self: &Rc<Self>, event: Event) {
        self.step_liveness(event);
    }

    fn step_liveness(self: &Rc<Self>, event: Event) -> Duration {
        let now = self.now();
        let image = self.image();
        let mut liveness = self.quorum.liveness.borrow_mut();
        if self.is_quorum_down() {
            *liveness = None;
            return now + HEARTBEAT_INTERVAL;
        }
        let liveness = liveness.get_or_insert_with(|| Liveness::new(SESSION_TIMEOUT, now, &image));
        let actions = liveness.step(now, &image, event);
        for command in actions.commands {
            self.count("fencings and unfencings", 1);
            self.after(self.some_millis(0..=10), move |cluster| {
                drop(cluster.commit(&command))
            });
        }
        for (node, epoch) in actions.probes {
            if self.node(node).refuses_connections() {
                self.after(ms(1), move |cluster| {
                    cluster.observe(Event::Refused { node, epoch })
                });
            }
        }
        actions.deadline
    }

    pub fn is_quorum_down(&self) -> bool {
        self.now() < self.quorum.down_until.get()
    }
}
