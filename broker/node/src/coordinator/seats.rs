//! The coordinators of one kind on one shard: a seat for each partition of their topic that it leads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_coordinator::state_machine::StateMachine;
use penstock_engine::disk::{Clock, Disk};
use penstock_metadata::{Image, PartitionId};

use super::Respond;
use super::seat::{Dispatch, Seat};
use crate::failure::Failure;
use crate::partition::Partitions;

pub struct CoordinatorRuntime<M: StateMachine, D: Disk> {
    settings: M::Settings,
    seed: u64,
    dispatch: Dispatch<M, D>,
    seats: RefCell<BTreeMap<PartitionId, Rc<Seat<M, D>>>>,
}

impl<M: StateMachine, D: Disk + Clock> CoordinatorRuntime<M, D> {
    pub(super) fn new(
        settings: M::Settings,
        seed: u64,
        dispatch: Dispatch<M, D>,
    ) -> CoordinatorRuntime<M, D> {
        CoordinatorRuntime {
            settings,
            seed,
            dispatch,
            seats: RefCell::default(),
        }
    }

    pub(super) fn update(&self, partitions: &Partitions<D>, image: &Image) {
        let env = &partitions.env;
        let mut earlier = self.seats.take();
        let led = image.topic(M::TOPIC).into_iter().flat_map(|topic| {
            let led = (0..)
                .zip(&topic.partitions)
                .filter(|(_, state)| state.leader == Some(env.node));
            led.map(|(index, state)| {
                let topic = topic.id;
                (PartitionId { topic, index }, state.leader_epoch)
            })
        });
        for (id, epoch) in led {
            // Another shard may own it.
            let Ok(partition) = partitions.get(id) else {
                continue;
            };
            let kept = earlier
                .get(&id)
                .is_some_and(|seat| seat.epoch == epoch)
                .then(|| earlier.remove(&id));
            let seat = kept.flatten().unwrap_or_else(|| {
                let dispatch = self.dispatch.clone();
                let seat = Rc::new(Seat::new(env.clone(), partition, epoch, dispatch));
                env.spawn(seat.clone().run(self.settings.clone(), self.seed, id.index));
                seat
            });
            seat.image_changed();
            self.seats.borrow_mut().insert(id, seat);
        }
        earlier.values().for_each(|seat| seat.end());
    }

    /// The partitions that this shard coordinates.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.seats.borrow().keys().copied().collect()
    }

    /// Looks at the machine of the partition `id`, if it is loaded. Its state may be uncommitted.
    pub fn inspect<T>(&self, id: PartitionId, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.seats.borrow().get(&id)?.inspect(look)
    }

    /// Handles a request for the coordinator of the partition `id`.
    pub fn submit(&self, id: PartitionId, request: M::Request, respond: Respond<M::Response>) {
        match self.seats.borrow().get(&id) {
            Some(seat) => seat.submit(request, respond),
            None => respond(M::failure(&request, Failure::NotCoordinator.code())),
        }
    }

    pub(super) fn resign(&self) {
        self.seats.take().values().for_each(|seat| seat.end());
    }
}
