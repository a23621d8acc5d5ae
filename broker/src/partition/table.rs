//! The partitions that one shard owns, kept in step with the metadata.

use std::cell::RefCell;
use std::rc::Rc;

use compio::runtime::{JoinHandle, spawn};
use rustc_hash::FxHashMap;

use super::{Fate, Log, Partition, Store, folders};
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::metadata::Image;
use crate::metadata::PartitionId;
use crate::view::View;

struct Owned {
    partition: Rc<Partition>,
    task: JoinHandle<bool>,
}

pub(crate) struct Partitions {
    pub store: Rc<Store>,
    owned: RefCell<FxHashMap<PartitionId, Owned>>,
}

impl Partitions {
    pub fn new(store: Store) -> Partitions {
        Partitions {
            store: Rc::new(store),
            owned: RefCell::default(),
        }
    }

    pub fn get(&self, id: PartitionId) -> Result<Rc<Partition>, Failure> {
        let owned = self.owned.borrow();
        owned
            .get(&id)
            .map(|owned| owned.partition.clone())
            .ok_or(Failure::UnknownPartition)
    }

    /// Takes on the partitions that `view` gives to this shard. Their logs open in the background.
    pub fn adopt(&self, here: ShardId, view: &View, earlier: &View) {
        let mut owned = self.owned.borrow_mut();
        for route in view.changed_since(earlier) {
            let partitions = (0..).zip(&route.owners).zip(&route.topic.partitions);
            for ((index, _), state) in partitions.filter(|((_, owner), _)| **owner == here) {
                let id = PartitionId {
                    topic: route.topic.id,
                    index,
                };
                let entry = owned.entry(id).or_insert_with(|| {
                    let partition =
                        Rc::new(Partition::new(id, route.folder(index), state.leader_epoch));
                    let (store, config) = (self.store.clone(), route.config.clone());
                    let task = spawn(partition.clone().live(store, config, view.image.clone()));
                    Owned { partition, task }
                });
                entry.partition.leader_epoch.set(state.leader_epoch);
            }
        }
    }

    /// Deletes the partitions whose topics `image` no longer has. Their names are free on return.
    pub async fn delete_missing(&self, image: &Image) {
        self.end(Fate::Delete, |id| image.topic_by_id(id.topic).is_none())
            .await;
    }

    /// Syncs and closes every log. Gives false if one failed to.
    pub async fn close(&self) -> bool {
        self.end(Fate::Close, |_| true).await
    }

    /// Clears away those of the data folder's subfolders that belong to no partition in `image`.
    pub async fn sweep(&self, folders: Vec<String>, image: &Image) {
        folders::sweep(&self.store, folders, image).await;
    }

    pub fn for_each_log(&self, mut visit: impl FnMut(&Partition, &Log)) {
        for Owned { partition, .. } in self.owned.borrow().values() {
            if let Some(log) = partition.open_log() {
                visit(partition, &log);
            }
        }
    }

    async fn end(&self, fate: Fate, applies: impl Fn(&PartitionId) -> bool) -> bool {
        let ending: Vec<_> = self
            .owned
            .borrow_mut()
            .extract_if(|id, _| applies(id))
            .collect();
        for (_, owned) in &ending {
            owned.partition.end(fate);
        }
        let mut clean = true;
        for (_, owned) in ending {
            clean &= owned.task.await.unwrap_or(false);
        }
        clean
    }
}
