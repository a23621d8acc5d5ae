//! Runs a group coordinator for each partition of `__consumer_offsets` that a shard leads.
//!
//! The `group` state machine changes at once and gives records and replies. This writes the
//! records to the partition, and holds each reply until all records before it are committed, so a
//! client never learns of state that a failover could take back. If a write fails, memory may be
//! ahead of the log: it is thrown away, and loaded again.
//!
//! A leader may have been deposed without knowing it, and its offsets be old. So where there are
//! other replicas, a fetch of offsets also waits for a batch that was written after it arrived.

mod load;
mod seat;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use penstock_engine::disk::{Clock, Disk};

use self::seat::Seat;
use crate::failure::Failure;
use crate::group::{Client, GroupSettings, OFFSETS_TOPIC, Request, Response};
use crate::metadata::{Image, PartitionId};
use crate::partition::Partitions;

pub(crate) type Respond = Box<dyn FnOnce(Response)>;

pub(crate) struct Coordinators<D: Disk> {
    settings: GroupSettings,
    /// Makes member ids differ from those of any other cluster.
    seed: u64,
    seats: RefCell<BTreeMap<PartitionId, Rc<Seat<D>>>>,
}

impl<D: Disk + Clock> Coordinators<D> {
    pub fn new(settings: GroupSettings, seed: u64) -> Coordinators<D> {
        Coordinators {
            settings,
            seed,
            seats: RefCell::default(),
        }
    }

    /// Follows the leaderships in `image`, which `partitions` must just have adopted.
    pub fn update(&self, partitions: &Partitions<D>, image: &Image) {
        let site = &partitions.site;
        let mut earlier = self.seats.take();
        let led = image.topic(OFFSETS_TOPIC).into_iter().flat_map(|topic| {
            let led = (0..)
                .zip(&topic.partitions)
                .filter(|(_, state)| state.leader == Some(site.node));
            led.map(|(index, state)| {
                (
                    PartitionId {
                        topic: topic.id,
                        index,
                    },
                    state.leader_epoch,
                )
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
                let seat = Rc::new(Seat::new(site.clone(), partition, epoch));
                site.spawn(seat.clone().run(self.settings.clone(), self.seed, id.index));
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

    /// Handles a request for a group of the partition `id`. `respond` is called exactly once, and
    /// must not call back.
    pub fn submit(
        &self,
        id: PartitionId,
        client: &Client,
        (version, request): (i16, Request),
        respond: Respond,
    ) {
        match self.seats.borrow().get(&id) {
            Some(seat) => seat.submit(client, version, request, respond),
            None => respond(request.failure(version, Failure::NotCoordinator.code())),
        }
    }

    /// Sends every waiting client to look for its coordinator again.
    pub fn resign(&self) {
        self.seats.take().values().for_each(|seat| seat.end());
    }
}
