//! Follows the metadata without Raft, by fetching it from the leader.
//!
//! A broker that doesn't vote stores no metadata. It pulls the image and then each committed entry
//! from the leader, so the quorum needs no way to reach it.
//! A voter also pulls while its disk may hold Raft up.

use std::sync::Arc;

use penstock_metadata::Image;
use tokio::sync::watch;
use tokio::time::sleep;

use super::network::SNAPSHOT_TIMEOUT;
use crate::node::{Node, RETRY_PAUSE};
use crate::rpc::messages::{RequestBody, ResponseBody};
use crate::store::state_machine::advance;

impl Node {
    /// Keeps `images` up to date from the leader, whenever this node is pulling.
    pub(crate) async fn pull(self: Arc<Self>, images: watch::Sender<Arc<Image>>) {
        let mut is_pulling = self.is_pulling.subscribe();
        loop {
            let _ = is_pulling.wait_for(|is_pulling| *is_pulling).await;
            let leader = self.leader().await;
            let mut image = self.newest_image();
            let version = Some(image.version).filter(|_| !image.cluster_id.is_empty());
            let body = RequestBody::Fetch(version);
            let answer = tokio::select! {
                answer = self.call_leader(&leader, body, SNAPSHOT_TIMEOUT) => answer,
                () = self.leader_replaced(&leader) => continue,
            };
            match answer {
                Ok(ResponseBody::Entries(entries)) if entries.is_empty() => continue,
                Ok(ResponseBody::Entries(entries)) => {
                    for entry in &entries {
                        advance(Arc::make_mut(&mut image), entry);
                    }
                }
                Ok(ResponseBody::Image(whole)) if !whole.cluster_id.is_empty() => image = whole,
                _ => {
                    sleep(RETRY_PAUSE).await;
                    continue;
                }
            }
            images.send_replace(image);
        }
    }
}
