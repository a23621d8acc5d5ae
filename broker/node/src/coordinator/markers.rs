//! Takes a decision to every partition of its transaction, all at once.
//!
//! Each marker is sent until its partition has committed it or is deleted, for as long as the
//! coordinator that decided is loaded. Its successor begins again from the stored decision.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_coordinator::transaction::{Coordinator, Decision};
use penstock_engine::disk::{Clock, Disk};
use penstock_metadata::PartitionId;

use super::calls::{Calls, Mark, Question};
use super::seat::Tenure;
use crate::failure::Failure;

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn deliver<D: Disk + Clock>(
    calls: Rc<Calls<D>>,
    decision: Decision,
    tenure: Tenure<Coordinator, D>,
    patience: Duration,
) {
    let mark = Mark {
        producer: decision.producer,
        commit: decision.commit,
        bumps: decision.bumps,
        coordinator_epoch: decision.coordinator_epoch,
    };
    let one = async |topic: &str, index: i32| {
        let (mut pause, mut limit) = (FIRST_PAUSE, patience);
        while !tenure.is_over() {
            let image = calls.env.image();
            let found = image.topic(topic);
            let Some(found) = found.filter(|it| (index as usize) < it.partitions.len()) else {
                return;
            };
            let topic = found.id;
            drop(image);
            let asked = calls.ask(PartitionId { topic, index }, Question::Mark(mark), limit);
            match asked.await {
                Ok(_) => return,
                // Only the latest call's answer counts, so a slow partition needs longer ones.
                Err(code) if code == Failure::TimedOut.code() => {
                    limit = (limit * 2).min(patience * 8)
                }
                Err(_) => {}
            }
            calls.env.disk().sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let partitions = decision.partitions.iter();
    join_all(partitions.map(|(topic, index)| one(topic, *index))).await;
    tenure.act(|coordinator, output| coordinator.marked(&decision.id, output));
}
