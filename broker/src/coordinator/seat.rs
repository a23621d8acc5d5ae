//! The coordinator of one partition, for one leader epoch.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::hash::BuildHasher;
use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

use penstock_engine::LeaderEpoch;
use penstock_engine::disk::{Clock, Disk};
use penstock_engine::format::{Batch, BatchBuilder, Compression};
use rustc_hash::FxBuildHasher;
use slab::Slab;

use super::Respond;
use super::load::{LoadError, load};
use crate::bell::{Alarm, Bell};
use crate::failure::Failure;
use crate::group::{
    Client, Coordinator, GroupSettings, OFFSETS_TOPIC, Record, Request, Response, Token, Turn,
};
use crate::partition::{Acks, Partition, Site};

const RELOAD_AFTER: Duration = Duration::from_millis(100);
const RELOAD_UNREADABLE_AFTER: Duration = Duration::from_secs(10);
/// A turn's records are one batch, and so atomic, up to this size. Only the tombstones of expired
/// or deleted offsets come to more, and those stand alone.
const MAX_BATCH_BYTES: usize = 16 << 20;

pub(super) struct Seat<D: Disk> {
    pub epoch: LeaderEpoch,
    site: Rc<Site<D>>,
    partition: Rc<Partition<D>>,
    /// `None` while loading.
    loaded: RefCell<Option<Loaded>>,
    /// A load that lasts beyond this may be waiting for followers that it can't reach.
    load_deadline: Cell<Duration>,
    has_ended: Cell<bool>,
    bell: Rc<Bell>,
}

struct Loaded {
    coordinator: Coordinator,
    write_timeout: Duration,
    /// By token: how to respond, and what with if the coordinator is lost.
    requests: Slab<(Respond, Response)>,
    /// Replies, each with the number of batches that must be committed before it.
    held: VecDeque<(u64, Token, Response)>,
    written: u64,
    /// How many batches must be committed to show that this still led at the latest fetch.
    barrier: u64,
    commits: Rc<Commits>,
}

/// What the partition says of the batches, which it answers in order.
#[derive(Default)]
struct Commits {
    count: Cell<u64>,
    has_failed: Cell<bool>,
}

impl<D: Disk + Clock> Seat<D> {
    pub fn new(site: Rc<Site<D>>, partition: Rc<Partition<D>>, epoch: LeaderEpoch) -> Seat<D> {
        let (loaded, has_ended, bell) = Default::default();
        Seat {
            epoch,
            site,
            partition,
            loaded,
            load_deadline: Cell::new(Duration::MAX),
            has_ended,
            bell,
        }
    }

    /// Loads and serves, again after each failed write, until the seat is ended.
    pub async fn run(self: Rc<Self>, settings: GroupSettings, seed: u64, index: i32) {
        let disk = self.site.store.disk();
        for attempt in (0u64..).take_while(|_| !self.has_ended.get()) {
            // No two loads may hand out the same member ids.
            let seed = FxBuildHasher.hash_one((seed, index, self.epoch, attempt));
            self.load_deadline.set(disk.now() + settings.commit_timeout);
            let mut coordinator = Coordinator::new(settings.clone(), seed);
            match load(&mut coordinator, (&self.partition, self.epoch), disk).await {
                Ok(()) if !self.has_ended.get() => {
                    self.serve(coordinator, settings.commit_timeout).await
                }
                Ok(()) | Err(LoadError::NotLeading) => {}
                Err(LoadError::Unreadable(cause)) => {
                    tracing::error!("can't load the groups of {OFFSETS_TOPIC}-{index}: {cause}");
                    disk.sleep(RELOAD_UNREADABLE_AFTER).await;
                }
            }
            disk.sleep(RELOAD_AFTER).await;
        }
    }

    pub fn end(&self) {
        self.has_ended.set(true);
        self.unload();
    }

    pub fn image_changed(&self) {
        if let Some(loaded) = &mut *self.loaded.borrow_mut() {
            self.turn(loaded, Coordinator::topics_changed);
        }
    }

    pub fn submit(&self, client: &Client, version: i16, request: Request, respond: Respond) {
        let mut loaded = self.loaded.borrow_mut();
        let loaded = match loaded
            .as_mut()
            .filter(|loaded| !loaded.commits.has_failed.get())
        {
            // A write would fail, and cost a reload.
            _ if !self.partition.has_min_isr() && self.partition.open_log().is_some() => {
                Err(Failure::NoCoordinator)
            }
            Some(loaded) => Ok(loaded),
            // Clients retry the one error here, and look for their coordinator after the other.
            None if self.site.store.disk().now() < self.load_deadline.get() => {
                Err(Failure::CoordinatorLoading)
            }
            None => Err(Failure::NoCoordinator),
        };
        match loaded {
            Err(failure) => respond(request.failure(version, failure.code())),
            Ok(loaded) => {
                if matches!(request, Request::FetchOffsets(_)) && self.can_be_deposed() {
                    loaded.barrier = loaded.written + 1;
                }
                let if_lost = request.failure(version, Failure::NotCoordinator.code());
                let token = Token(loaded.requests.insert((respond, if_lost)));
                self.turn(loaded, |coordinator, turn| {
                    coordinator.handle(token, client, version, request, turn)
                });
            }
        }
    }

    fn can_be_deposed(&self) -> bool {
        let image = self.site.image();
        let topic = image.topic(OFFSETS_TOPIC);
        topic.is_none_or(|topic| topic.partitions.iter().any(|it| it.replicas.len() > 1))
    }

    /// Returns when a write has failed or the seat has ended.
    async fn serve(&self, coordinator: Coordinator, write_timeout: Duration) {
        let (requests, held, written, commits) = Default::default();
        let mut loaded = Loaded {
            coordinator,
            write_timeout,
            requests,
            held,
            written,
            barrier: 0,
            commits,
        };
        self.turn(&mut loaded, Coordinator::start);
        self.loaded.replace(Some(loaded));

        let (clock, mut alarm) = (self.site.store.disk(), Alarm::default());
        poll_fn(|task| {
            self.bell.listen(task);
            while let Some(loaded) = self
                .loaded
                .borrow_mut()
                .as_mut()
                .filter(|loaded| !loaded.commits.has_failed.get())
            {
                loaded.release();
                // Fetches share a barrier, and need none if another batch comes first.
                if loaded.barrier > loaded.written && loaded.commits.count.get() == loaded.written {
                    self.turn(loaded, Coordinator::write_barrier);
                }
                if loaded
                    .coordinator
                    .deadline()
                    .is_some_and(|deadline| deadline <= clock.now())
                {
                    self.turn(loaded, Coordinator::tick);
                }
                if !alarm.has_rung(loaded.coordinator.deadline(), clock, task) {
                    return Poll::Pending;
                }
            }
            Poll::Ready(())
        })
        .await;
        self.load_deadline.set(Duration::MAX);
        self.unload();
    }

    fn unload(&self) {
        if let Some(mut loaded) = self.loaded.take() {
            loaded.release();
            loaded
                .requests
                .drain()
                .for_each(|(respond, if_lost)| respond(if_lost));
        }
        self.bell.ring();
    }

    fn turn(&self, loaded: &mut Loaded, act: impl FnOnce(&mut Coordinator, &mut Turn<'_>)) {
        let (clock, image) = (self.site.store.disk(), self.site.image());
        let mut turn = Turn {
            now: clock.now(),
            unix_ms: clock.unix_ms(),
            image: &image,
            records: Vec::new(),
            replies: Vec::new(),
        };
        act(&mut loaded.coordinator, &mut turn);
        for batch in batches(&turn.records, turn.unix_ms) {
            self.write(loaded, batch);
        }
        let after = loaded.written.max(loaded.barrier);
        loaded.held.extend(
            turn.replies
                .into_iter()
                .map(|(token, response)| (after, token, response)),
        );
        loaded.release();
        self.bell.ring();
    }

    fn write(&self, loaded: &mut Loaded, batch: Batch) {
        loaded.written += 1;
        let (commits, bell) = (loaded.commits.clone(), self.bell.clone());
        // Nothing may follow a batch that was refused: it would build on what the log lacks.
        if commits.has_failed.get() || self.partition.leader_epoch() != self.epoch {
            return commits.has_failed.set(true);
        }
        let note = move |outcome: Result<_, _>| {
            commits
                .has_failed
                .update(|has_failed| has_failed || outcome.is_err());
            commits
                .count
                .update(|count| count + u64::from(!commits.has_failed.get()));
            bell.ring();
        };
        self.partition.append(
            batch,
            Acks::All {
                timeout: loaded.write_timeout,
            },
            Box::new(note),
        );
    }
}

impl Loaded {
    fn release(&mut self) {
        let committed = self.commits.count.get();
        while let Some((_, Token(token), response)) =
            self.held.pop_front_if(|(after, ..)| *after <= committed)
        {
            let (respond, _) = self.requests.remove(token);
            respond(response);
        }
    }
}

fn batches(mut records: &[Record], unix_ms: i64) -> impl Iterator<Item = Batch> {
    std::iter::from_fn(move || {
        records.first()?;
        let (mut builder, mut bytes) = (BatchBuilder::new(Compression::None), 0);
        while bytes < MAX_BATCH_BYTES
            && let Some(Record { key, value }) = records.split_off_first()
        {
            builder.push(unix_ms, Some(key), value.as_deref());
            bytes += key.len() + value.as_ref().map_or(0, Vec::len);
        }
        Some(
            Batch::split(&mut builder.finish())
                .ok()
                .flatten()
                .expect("a batch that was just built"),
        )
    })
}
