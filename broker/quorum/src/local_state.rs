//! What this node's connections need to know about it: its metadata, its cluster and its keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use penstock_auth::Security;
use penstock_config::Address;
use penstock_metadata::{FeatureLevel, Image, LevelRange, NodeId};
use tokio::sync::watch;

use crate::rpc::messages::ClusterIdentity;
use crate::store::format::generation;
use crate::store::open::StoredLevel;

/// Clones share the images, `wants_cluster`, `earlier_cluster` and `refused_at`.
#[derive(Clone)]
pub(crate) struct LocalState {
    pub node: NodeId,
    /// The cluster that the data folder named at the start.
    pub folder_cluster: Option<String>,
    /// This node's controller listener, if it has one.
    pub address: Option<Address>,
    pub images: watch::Receiver<Arc<Image>>,
    pub security: Arc<Security>,
    /// See [`ClusterIdentity::wants_cluster`].
    pub wants_cluster: Arc<AtomicBool>,
    /// The cluster in whose place this node's was [founded](crate::membership::second_cluster).
    pub earlier_cluster: watch::Sender<Option<String>>,
    /// The feature levels that this node offers.
    pub levels: LevelRange,
    pub stored_level: StoredLevel,
    /// The cluster's level, once another node has refused this one for not offering it.
    pub refused_at: watch::Sender<Option<FeatureLevel>>,
}

impl LocalState {
    pub(crate) fn image(&self) -> Arc<Image> {
        self.images.borrow().clone()
    }

    /// What this node says of itself in each request.
    pub(crate) fn identity(&self) -> ClusterIdentity {
        let image = self.image();
        let applied = || Some(image.cluster_id.clone()).filter(|id| !id.is_empty());
        let cluster = self.folder_cluster.clone().or_else(applied);
        // After a start, a leader sends entries of its log before it has applied them.
        let level = if image.version < self.stored_level.version {
            self.stored_level.level
        } else {
            image.level
        };
        ClusterIdentity {
            level,
            offered: self.levels,
            node: self.node,
            wants_cluster: cluster.is_none() && self.wants_cluster.load(Ordering::Relaxed),
            cluster,
            generation: generation(image.version),
            address: self.address.clone(),
        }
    }

    /// Returns once the image has at least this version.
    pub(crate) async fn wait_for_version(&self, version: u64) {
        let mut images = self.images.clone();
        if images
            .wait_for(|image| image.version >= version)
            .await
            .is_err()
        {
            // Raft has stopped, and the node stops with it.
            std::future::pending().await
        }
    }
}
