//! Stops a cluster that was founded on a lost disk, as soon as the real one is heard from.
//!
//! A node that [founds](super::founding) a cluster alone can't know of an earlier one whose other
//! nodes are all down. When they return they call it as their voter. It then marks its folder, so
//! that it serves from that no more, tells the nodes that have joined it, and exits. Neither side
//! deletes or accepts anything of the other's.

use std::time::{Duration, SystemTime};

use penstock_data_dir::SecondClusterMark;
use tokio::task::spawn_blocking;
use tokio::time::sleep;

use super::cluster_id;
use crate::error::ControllerError;
use crate::node::Node;
use crate::rpc::messages::{Request, RequestBody};

/// How long a node goes on refusing calls before it exits. Its peers call four times a second.
const EXIT_DELAY: Duration = Duration::from_secs(1);
/// An older cluster is in use in its own right, and a node that was forgotten must not stop it.
const OLDEST_SECOND_CLUSTER: Duration = Duration::from_hours(24);

impl Node {
    /// Notes if this request shows that this node's cluster has taken the place of the caller's.
    ///
    /// A node that was given a wrong address, or an outdated disk, must not stop a sound cluster.
    /// So the caller must know this node as its voter or leader, and no broker or voter of this
    /// cluster may have the caller's node id.
    pub(crate) fn note_earlier_cluster(&self, request: &Request) {
        let Request { sender, body, .. } = request;
        let (Some(theirs), Some(voter)) = (&sender.cluster, &self.voter) else {
            return;
        };
        let image = self.local.image();
        if *theirs == image.cluster_id || image.founders.len() != 1 {
            return;
        }
        let is_known_to_caller = match body {
            RequestBody::Raft(to, _) | RequestBody::StatusOf(to) => to.node == self.id.node,
            RequestBody::Heartbeat { .. } => true,
            _ => false,
        };
        let has_successor = image.brokers.contains_key(&sender.node)
            || voter.voters().keys().any(|id| id.node == sender.node);
        let is_second = may_be_second(&image.cluster_id, theirs, SystemTime::now());
        if is_known_to_caller && !has_successor && is_second {
            (self.local.earlier_cluster).send_replace(Some(theirs.clone()));
        }
    }

    /// Returns once this node has learnt that its cluster is a second one, and has passed that on.
    pub(crate) async fn find_second_cluster(&self, mark: &SecondClusterMark) -> ControllerError {
        let mut earlier = self.local.earlier_cluster.subscribe();
        let found = earlier.wait_for(Option::is_some).await;
        let first = found.expect("the node has the sender").clone();
        let first = first.expect("it was waited for");
        let mark = mark.clone();
        let refusal = spawn_blocking(move || mark.save(first));
        sleep(EXIT_DELAY).await;
        refusal.await.expect("saving doesn't panic").into()
    }
}

/// Whether cluster `own` was founded after `theirs`, and not long ago.
fn may_be_second(own: &str, theirs: &str, now: SystemTime) -> bool {
    let founded = cluster_id::founded(own);
    cluster_id::founded(theirs) < founded
        && founded.is_some_and(|founded| now < founded + OLDEST_SECOND_CLUSTER)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cluster_gives_way_to_an_earlier_one_only_on_its_first_day() {
        let own = cluster_id::generate(Some("given"));
        let after = |hours| cluster_id::founded(&own).unwrap() + Duration::from_hours(hours);
        assert!(may_be_second(&own, "earlier", after(23)));
        assert!(!may_be_second(&own, "earlier", after(24)));
        assert!(!may_be_second("earlier", &own, after(0)));
    }
}
