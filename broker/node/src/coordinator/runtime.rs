//! The coordinators of one kind on one shard: one for each partition of their topic that it leads.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_coordinator::state_machine::StateMachine;
use penstock_metadata::{Image, PartitionId};

use super::context::{CoordinatorContext, Dispatch, Respond};
use crate::env::Env;
use crate::failure::Failure;
use crate::partition::Replicas;

pub struct CoordinatorRuntime<M: StateMachine, E: Env> {
    settings: M::Settings,
    seed: u64,
    dispatch: Dispatch<M, E>,
    contexts: RefCell<BTreeMap<PartitionId, Rc<CoordinatorContext<M, E>>>>,
}

impl<M: StateMachine, E: Env> CoordinatorRuntime<M, E> {
    pub(super) fn new(
        settings: M::Settings,
        seed: u64,
        dispatch: Dispatch<M, E>,
    ) -> CoordinatorRuntime<M, E> {
        CoordinatorRuntime {
            settings,
            seed,
            dispatch,
            contexts: RefCell::default(),
        }
    }

    pub(super) fn update(&self, partitions: &Replicas<E>, image: &Image) {
        let shared = &partitions.shared;
        // A callback that submits a request meanwhile may get `NotCoordinator`, which is retriable.
        let mut previous = self.contexts.take();
        let led = image.topic(M::TOPIC).into_iter().flat_map(|topic| {
            let led = (0..)
                .zip(&topic.partitions)
                .filter(|(_, state)| state.leader == Some(shared.node));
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
            let kept = previous
                .get(&id)
                .is_some_and(|context| context.epoch == epoch)
                .then(|| previous.remove(&id));
            let context = kept.flatten().unwrap_or_else(|| {
                let dispatch = self.dispatch.clone();
                let context = Rc::new(CoordinatorContext::new(
                    shared.clone(),
                    partition,
                    epoch,
                    dispatch,
                ));
                shared.spawn(
                    context
                        .clone()
                        .run(self.settings.clone(), self.seed, id.index),
                );
                context
            });
            context.image_changed();
            self.contexts.borrow_mut().insert(id, context);
        }
        previous.values().for_each(|context| context.end());
    }

    /// The partitions that this shard coordinates.
    pub fn partitions(&self) -> Vec<PartitionId> {
        self.contexts.borrow().keys().copied().collect()
    }

    /// Looks at the state machine of the partition `id`, if it is loaded. Its state may be
    /// uncommitted.
    pub fn inspect<T>(&self, id: PartitionId, look: impl FnOnce(&M) -> T) -> Option<T> {
        self.contexts.borrow().get(&id)?.inspect(look)
    }

    /// Handles a request for the coordinator of the partition `id`.
    pub fn submit(&self, id: PartitionId, request: M::Request, respond: Respond<M::Response>) {
        let context = self.contexts.borrow().get(&id).cloned();
        match context {
            Some(context) => context.submit(request, respond),
            None => respond(M::failure(&request, Failure::NotCoordinator.code())),
        }
    }

    pub(super) fn resign(&self) {
        self.contexts
            .take()
            .values()
            .for_each(|context| context.end());
    }
}
