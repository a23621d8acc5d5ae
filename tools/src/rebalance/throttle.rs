//! Limits how fast replicas are copied, through the settings that Kafka's own tool uses.

use std::collections::BTreeSet;

use penstock_client::{Resource, Router};

use super::plan::Move;
use crate::error::Result;
use crate::terminal::{list, tell};

const RATES: [&str; 2] = [
    "leader.replication.throttled.rate",
    "follower.replication.throttled.rate",
];
const SENDERS: &str = "leader.replication.throttled.replicas";
const RECEIVERS: &str = "follower.replication.throttled.replicas";

pub fn set(router: &mut Router, moves: &[Move], bytes_per_second: u64) -> Result {
    let copied = Vec::from_iter(moves.iter().filter(|one| one.added().next().is_some()));
    for topic in copied.chunk_by(|a, b| a.id.topic == b.id.topic) {
        let (mut senders, mut receivers) = (Vec::new(), Vec::new());
        for one in topic {
            let replica = |broker| format!("{}:{broker}", one.id.partition);
            senders.extend(one.from.iter().copied().map(replica));
            receivers.extend(one.added().map(replica));
        }
        let (senders, receivers) = (list(senders), list(receivers));
        let edits = [(SENDERS, Some(&*senders)), (RECEIVERS, Some(&*receivers))];
        router.edit_settings(Resource::Topic(&topic[0].id.topic), &edits, false)?;
    }
    let rate = bytes_per_second.to_string();
    set_rates(router, Some(&rate))
}

/// The topics that have throttled replicas.
pub fn topics(router: &mut Router) -> Result<BTreeSet<String>> {
    let topics = router.topics(&[])?;
    let all = router.topic_settings(
        topics.iter().map(|topic| &topic.name),
        &[SENDERS, RECEIVERS],
    )?;
    let throttled = all.into_iter().filter(|(_, settings)| {
        [SENDERS, RECEIVERS]
            .iter()
            .any(|key| settings.text(key).is_some_and(|set| !set.is_empty()))
    });
    Ok(throttled.map(|(name, _)| name).collect())
}

/// Takes away the throttle, if there is one. Left in place, it would slow down a later catch-up.
pub fn lift(router: &mut Router) -> Result {
    let topics = topics(router)?;
    if topics.is_empty() {
        return Ok(());
    }
    // The topics come last, since they are how a second try knows of the throttle.
    set_rates(router, None)?;
    for topic in &topics {
        router.edit_settings(
            Resource::Topic(topic),
            &[(SENDERS, None), (RECEIVERS, None)],
            false,
        )?;
    }
    tell("Lifted the throttle.");
    Ok(())
}

fn set_rates(router: &mut Router, rate: Option<&str>) -> Result {
    for broker in Vec::from_iter(router.brokers().keys().copied()) {
        router.edit_settings(
            Resource::Broker(broker),
            &RATES.map(|key| (key, rate)),
            false,
        )?;
    }
    Ok(())
}
