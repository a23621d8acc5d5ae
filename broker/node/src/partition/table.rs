//! The replicas that one shard owns, kept in step with the metadata.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures_channel::oneshot;
use penstock_engine::Log;
use penstock_metadata::{Image, NodeId, PartitionId};
use penstock_replication::Envelope;
use rustc_hash::FxHashMap;

use super::folders;
use super::replica::Replica;
use super::shared::SharedState;
use super::state::DesiredState;
use crate::env::Env;
use crate::failure::Failure;
use crate::mailbox::ShardId;
use crate::view::{Route, View};

struct OwnedReplica<E: Env> {
    partition: Rc<Replica<E>>,
    /// Whether its task ended cleanly.
    ended: oneshot::Receiver<bool>,
}

pub struct Replicas<E: Env> {
    pub shared: Rc<SharedState<E>>,
    owned: RefCell<FxHashMap<PartitionId, OwnedReplica<E>>>,
}

impl<E: Env> Replicas<E> {
    pub fn new(shared: SharedState<E>) -> Replicas<E> {
        Replicas {
            shared: Rc::new(shared),
            owned: RefCell::default(),
        }
    }

    pub fn get(&self, id: PartitionId) -> Result<Rc<Replica<E>>, Failure> {
        match self.owned.borrow().get(&id) {
            Some(owned) => Ok(owned.partition.clone()),
            None if self.shared.image.borrow().partition(id).is_some() => Err(Failure::NotLeader),
            None => Err(Failure::UnknownPartition),
        }
    }

    /// Takes on the replicas that `view` gives to this shard, whose logs open in the background,
    /// and tells the others what has changed since `previous`, which is empty the first time.
    pub fn adopt(&self, here: ShardId, view: &View, previous: &View) {
        self.shared.image.replace(view.image.clone());
        self.shared.throttles.plan(view, self.shared.node, here);
        let is_first = previous.image.version == 0;
        for route in view.changed_since(previous) {
            let known = previous.route_by_id(route.topic.id);
            let known = known.map_or(0, |route| route.owners.len() as i32);
            let partitions = (0..).zip(&route.owners).zip(&route.topic.partitions);
            for ((index, _), metadata) in partitions.filter(|((_, owner), _)| **owner == Some(here))
            {
                let id = PartitionId {
                    topic: route.topic.id,
                    index,
                };
                // The update may answer produces, so the table isn't borrowed during it.
                let partition = self
                    .owned
                    .borrow_mut()
                    .entry(id)
                    .or_insert_with(|| self.start(id, route, is_first, index >= known))
                    .partition
                    .clone();
                partition.update(metadata, &route.config);
            }
        }
    }

    pub fn receive(&self, envelope: &Envelope, records: Bytes) {
        if let Ok(partition) = self.get(envelope.partition) {
            partition.receive(envelope, records);
        }
    }

    /// Notes that messages to `node` may have been lost.
    pub fn link_broke(&self, node: NodeId) {
        for OwnedReplica { partition, .. } in self.owned.borrow().values() {
            if let Some(leader) = &mut partition.state.borrow_mut().leader {
                leader.link_broke(node);
                partition.notify.notify_one();
            }
        }
    }

    /// Refuses writes to the partitions that another replica can take over, and says whether those
    /// already accepted have all been committed.
    pub fn prepare_to_leave(&self) -> bool {
        self.shared.is_leaving.set(true);
        self.owned
            .borrow()
            .values()
            .all(|OwnedReplica { partition, .. }| {
                let state = partition.state.borrow();
                let has_successor = state.leader.is_some() && state.metadata.isr.len() > 1;
                !has_successor
                    || state
                        .log()
                        .is_none_or(|log| log.ends().log_end_offset == state.high_watermark)
            })
    }

    /// Deletes the replicas that the later `image` no longer has. Their names are free on return.
    pub async fn delete_missing(&self, image: &Image) {
        let is_gone = |id: &PartitionId| {
            let partition = image.partition(*id);
            partition.is_none_or(|partition| !partition.replicas.contains(&self.shared.node))
        };
        self.end(DesiredState::Delete, is_gone).await;
    }

    /// Syncs and closes every log. Gives false if one failed to.
    pub async fn close(&self) -> bool {
        self.end(DesiredState::Close, |_| true).await
    }

    /// Whether no log has failed since the start.
    pub fn has_never_failed(&self) -> bool {
        !self.shared.has_failed.get()
    }

    /// Registers each data folder's subfolders, and clears away those that belong to no replica in
    /// `image`.
    pub async fn sweep(&self, listings: Vec<Vec<String>>, image: Arc<Image>) {
        self.shared.image.replace(image);
        folders::sweep(&self.shared, &listings).await;
    }

    pub(super) fn for_each(&self, mut visit: impl FnMut(&Replica<E>)) {
        (self.owned.borrow().values()).for_each(|owned| visit(&owned.partition));
    }

    pub fn for_each_log(&self, mut visit: impl FnMut(&Replica<E>, &Log<E::Disk>)) {
        for OwnedReplica { partition, .. } in self.owned.borrow().values() {
            if let Some(log) = partition.open_log() {
                visit(partition, &log);
            }
        }
    }

    fn start(
        &self,
        id: PartitionId,
        route: &Route,
        existed: bool,
        is_unseen: bool,
    ) -> OwnedReplica<E> {
        let log_dir = self
            .shared
            .log_dirs
            .locate_or_assign(id, is_unseen && !existed);
        let metadata = route.topic.partitions[id.index as usize].clone();
        let partition = Rc::new(Replica::new(
            id,
            log_dir,
            route.folder(id.index),
            self.shared.clone(),
            metadata,
            route.config.clone(),
        ));
        let (report, ended) = oneshot::channel();
        let task = partition.clone().run(existed);
        self.shared.spawn(async move {
            let _ = report.send(task.await);
        });
        OwnedReplica { partition, ended }
    }

    async fn end(
        &self,
        desired_state: DesiredState,
        applies: impl Fn(&PartitionId) -> bool,
    ) -> bool {
        let ending: Vec<_> = self
            .owned
            .borrow_mut()
            .extract_if(|id, _| applies(id))
            .collect();
        for (_, owned) in &ending {
            owned.partition.end(desired_state);
        }
        let mut clean = true;
        for (_, owned) in ending {
            clean &= owned.ended.await.unwrap_or(false);
        }
        clean
    }
}
