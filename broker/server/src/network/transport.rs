//! One shard's connections, as the broker sees them.

use std::rc::Rc;
use std::sync::Arc;

use penstock_engine::disk::CompioFile;
use penstock_metadata::{Image, NodeId};
use penstock_node::env::Transport;
use penstock_node::peer_message::PeerMessage;
use penstock_replication::{Envelope, Lane, Records};

use super::drain::{Accepted, drain};
pub(crate) use super::links::Links;

pub(crate) struct TcpTransport {
    pub links: Rc<Links>,
    pub accepted: Accepted,
}

impl Transport<CompioFile> for TcpTransport {
    fn send_replication(
        &self,
        to: NodeId,
        lane: Lane,
        envelope: Envelope,
        records: Records<CompioFile>,
    ) {
        self.links.send_replication(to, lane, envelope, records);
    }

    fn send_peer_message(&self, to: NodeId, message: PeerMessage) {
        self.links.send_peer_message(to, message);
    }

    fn update(&self, image: Arc<Image>) {
        self.links.update(image);
    }

    async fn drain(&self) {
        drain(&self.accepted).await;
    }
}
