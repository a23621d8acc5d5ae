//! Writes a transaction's commit or abort markers to all of its partitions at once.
//!
//! Each marker is sent until its partition has committed it or is deleted, for as long as the
//! coordinator that decided is loaded. Its successor begins again from the stored decision.

use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use penstock_coordinator::transaction::{Coordinator, Decision};
use penstock_engine::disk::Clock;
use penstock_metadata::PartitionId;

use super::calls::Calls;
use super::context::CoordinatorHandle;
use crate::env::Env;
use crate::failure::Failure;
use crate::peer_message::{CallRequest, CallResponse, WriteMarker};

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn deliver<E: Env>(
    calls: Rc<Calls<E>>,
    decision: Decision,
    handle: CoordinatorHandle<Coordinator, E>,
    first_timeout: Duration,
) {
    let marker = WriteMarker {
        producer: decision.producer,
        commit: decision.commit,
        bumps: decision.bumps,
        coordinator_epoch: decision.coordinator_epoch,
    };
    let deliver_to = async |topic: &str, index: i32| {
        let mut pause = FIRST_PAUSE;
        let mut timeout = first_timeout;
        while !handle.is_over() {
            let image = calls.shared.image();
            let found = image.topic(topic);
            let Some(found) = found.filter(|it| (index as usize) < it.partitions.len()) else {
                return;
            };
            let topic = found.id;
            drop(image);
            let response = calls.call(
                PartitionId { topic, index },
                CallRequest::WriteMarker(marker),
                timeout,
            );
            match response.await {
                CallResponse::Done { .. } => return,
                // Only the latest call's response counts, so a slow partition needs a longer
                // timeout.
                CallResponse::Failed { code } if code == Failure::TimedOut.code() => {
                    timeout = (timeout * 2).min(first_timeout * 8)
                }
                CallResponse::Failed { .. } => {}
            }
            calls.shared.disk().sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    };
    let partitions = decision.partitions.iter();
    join_all(partitions.map(|(topic, index)| deliver_to(topic, *index))).await;
    handle.act(|coordinator, output| coordinator.marked(&decision.id, output));
}
