//! Constructors for the tests of this crate and of others.

use uuid::Uuid;

use crate::command::Registration;
use crate::ids::NodeId;
use crate::image::Image;

impl Registration {
    /// A start of `node` that follows what `image` knows of it, on the same disk, after a crash.
    pub fn after(image: &Image, node: NodeId) -> Registration {
        let old = image.brokers.get(&node);
        Registration {
            node,
            incarnation: Uuid::from_u128(old.map_or(0, |old| old.incarnation.as_u128() + 1)),
            previous_epoch: old.map(|old| old.epoch),
            clean_epoch: None,
            directory_id: old.map_or(Uuid::from_u128(node.0 as u128), |old| old.directory_id),
            rack: old.and_then(|old| old.rack.clone()),
            endpoints: Vec::new(),
            peer_listener: "PLAINTEXT".into(),
            min_insync_replicas: None,
            flush: Some(old.and_then(|old| old.flush.clone()).unwrap_or_default()),
        }
    }
}
