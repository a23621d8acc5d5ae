//! The waits for a [`TestCluster`]'s topics to be made, led and in sync.

use std::time::{Duration, Instant};

use super::TestCluster;
use crate::error::Error;
use crate::faults::session::Replicas;

/// After this long, Kafka is taken to have no leader that it will elect by itself.
const OPERATOR_AFTER: Duration = Duration::from_secs(20);

impl TestCluster<'_> {
    /// Creates a topic with these replicas for each partition, and waits until all are in sync.
    pub fn create(
        &mut self,
        topic: &str,
        replicas: &[&[i32]],
        configs: &[(&str, &str)],
    ) -> Result<(), Error> {
        self.get("the topic to be made", |cluster| {
            cluster.session.create(topic, replicas, configs)
        })?;
        self.until_in_sync()
    }

    /// Every broker is asked, since any one may be behind in its metadata.
    pub fn until_in_sync(&mut self) -> Result<(), Error> {
        self.get("every replica to be in sync", |cluster| {
            let mut counts = Vec::new();
            for _ in 0..cluster.shape.brokers {
                let partitions = cluster.session.partitions(None)?;
                let is_behind = |it: &&Replicas| it.leader.is_none() || it.isr.len() < it.count;
                if let Some(behind) = partitions.iter().find(is_behind) {
                    return Err(Error::Broker(format!("{behind:?}")));
                }
                counts.push(partitions.len());
            }
            let agree = counts.iter().all(|count| *count > 0 && *count == counts[0]);
            let text = format!("the brokers know of {counts:?} partitions");
            agree.then_some(()).ok_or(Error::Broker(text))
        })
    }

    /// Where Penstock elects the best log there is, Kafka may wait for an operator. This is one.
    pub fn until_led(&mut self, topic: &str) -> Result<(), Error> {
        let (began, mut has_ordered) = (Instant::now(), false);
        self.get("a leader", |cluster| {
            let partitions = cluster.session.partitions(Some(topic))?;
            if partitions.iter().all(|it| it.leader.is_some()) {
                return Ok(());
            } else if cluster.is_kafka() && !has_ordered && began.elapsed() > OPERATOR_AFTER {
                cluster.session.elect_uncleanly((topic, 0))?;
                cluster.tell("nobody is elected, so an operator orders an unclean election");
                has_ordered = true;
            }
            Err(Error::Broker(format!("{partitions:?}")))
        })
    }

    /// Waits until the metadata says this of a topic's first partition.
    pub fn until_replicas(
        &mut self,
        topic: &str,
        what: &str,
        holds: impl Fn(&Replicas) -> bool,
    ) -> Result<(), Error> {
        self.until(what, |cluster| {
            cluster
                .session
                .partitions(Some(topic))
                .is_ok_and(|all| all.first().is_some_and(&holds))
        })?;
        self.tell(what);
        Ok(())
    }
}
