//! Gathers the figures for a scrape, from those that answer in time.
//!
//! One gathering runs at a time, after a pause, and serves all who asked before it began. So a
//! scrape is never older than its request, and any number of clients cost the shards the same.

use std::mem::take;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::future::{join_all, join3};
use penstock_metadata::Image;
use penstock_node::mailbox::ShardId;
use penstock_quorum::QuorumStatus;
use tokio::sync::{Mutex, oneshot};
use tokio::time::{Instant, sleep_until, timeout};

use super::health::Health;
use super::lag::{self, Lags};
use super::page::Page;
use super::sample::Sample;
use super::{Shards, Subject, report};

/// How long a shard, the controller or a disk has to answer.
const PATIENCE: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_millis(200);

/// The size of a file system, and how much of it is free.
pub(super) struct Room {
    pub size_bytes: u64,
    pub free_bytes: u64,
}

pub(super) struct Scraper {
    pub health: Arc<Health>,
    started: SystemTime,
    gathered: Mutex<Gathered>,
}

#[derive(Default)]
struct Gathered {
    /// When the last gathering began and ended, and what came of it.
    last: Option<(Instant, Instant, Bytes)>,
    shards: Vec<Source<Sample>>,
    disks: Vec<Source<Option<Room>>>,
    quorum: Source<QuorumStatus>,
}

/// Something that may stop answering, and is then asked nothing more until it does.
struct Source<T> {
    awaited: Option<oneshot::Receiver<T>>,
    latest: Option<T>,
}

impl<T> Default for Source<T> {
    fn default() -> Source<T> {
        Source {
            awaited: None,
            latest: None,
        }
    }
}

impl<T> Source<T> {
    /// Says whether `latest` is fresh.
    async fn refresh(&mut self, ask: impl FnOnce(oneshot::Sender<T>)) -> bool {
        // An answer that came after its scrape had ended is old by now.
        if let Some(Ok(late)) = self.awaited.as_mut().map(oneshot::Receiver::try_recv) {
            (self.awaited, self.latest) = (None, Some(late));
        }
        self.awaited.take_if(|awaited| awaited.is_terminated());
        let awaited = self.awaited.get_or_insert_with(|| {
            let (answer, awaited) = oneshot::channel();
            ask(answer);
            awaited
        });
        let Ok(answer) = timeout(PATIENCE, awaited).await else {
            return false;
        };
        self.awaited = None;
        answer.map(|fresh| self.latest = Some(fresh)).is_ok()
    }
}

impl Scraper {
    pub fn new(health: Arc<Health>) -> Scraper {
        Scraper {
            health,
            started: SystemTime::now(),
            gathered: Mutex::default(),
        }
    }

    pub async fn scrape(&self) -> Bytes {
        let asked = Instant::now();
        let gathered = &mut *self.gathered.lock().await;
        match &gathered.last {
            Some((began, _, page)) if *began >= asked => return page.clone(),
            Some((_, ended, _)) => sleep_until(*ended + PAUSE).await,
            None => {}
        }
        let (began, mut page) = (Instant::now(), Page::default());
        if let Some(subject) = self.health.subject() {
            self.gather(subject, gathered, &mut page).await;
        }
        report::node(&mut page, self.health.condition(), self.started);
        let page = page.finish();
        gathered.last = Some((began, Instant::now(), page.clone()));
        page
    }

    async fn gather(&self, subject: &Subject, gathered: &mut Gathered, page: &mut Page) {
        let Gathered {
            shards,
            disks,
            quorum,
            ..
        } = gathered;
        let (fresh, rooms, _) = join3(
            sample(subject.shards.as_ref(), shards),
            measure(&subject.folders, disks),
            quorum.refresh(|answer| subject.controller.quorum_status(answer)),
        )
        .await;
        report::disks(page, subject, &rooms);
        let Some(quorum_status) = &quorum.latest else {
            return;
        };
        report::quorum(page, quorum_status);
        let Some(broker) = &subject.shards else {
            return;
        };
        // A silent shard's last totals stand, or the sums would fall and look like a restart.
        let samples = Vec::from_iter(shards.iter().map(|source| source.latest.as_ref()));
        report::shards(page, &broker.node, &samples);
        let samples = Vec::from_iter(samples.into_iter().flatten());
        report::requests(page, &samples);
        report::syncs(page, &samples);
        report::replicas(page, &samples);
        report::leaderships(page, self.health.id, &quorum_status.image);
        report::consumers(
            page,
            &consumer_lags(broker, &quorum_status.image, shards, &fresh).await,
        );
    }
}

/// Gives the shards that have answered.
async fn sample(broker: Option<&Shards>, sources: &mut Vec<Source<Sample>>) -> Vec<ShardId> {
    let Some(Shards { mailboxes, .. }) = broker else {
        return Vec::new();
    };
    sources.resize_with(mailboxes.shards().len(), Source::default);
    let mut asking = Vec::new();
    for (shard, source) in mailboxes.shards().zip(sources) {
        let ask = move |answer: oneshot::Sender<Sample>| {
            mailboxes.send(shard, |context| {
                let context = context.clone();
                let take = async move { drop(answer.send(Sample::take(&context).await)) };
                compio::runtime::spawn(take).detach();
            })
        };
        asking.push(async move { source.refresh(ask).await.then_some(shard) });
    }
    join_all(asking).await.into_iter().flatten().collect()
}

/// `None` for a folder that fails or doesn't answer.
async fn measure(
    folders: &[PathBuf],
    sources: &mut Vec<Source<Option<Room>>>,
) -> Vec<Option<Room>> {
    sources.resize_with(folders.len(), Source::default);
    let mut asking = Vec::new();
    for (folder, source) in folders.iter().cloned().zip(sources) {
        let ask = move |answer: oneshot::Sender<Option<Room>>| {
            tokio::task::spawn_blocking(move || {
                let room = rustix::fs::statvfs(folder).ok().map(|disk| Room {
                    size_bytes: disk.f_blocks.saturating_mul(disk.f_frsize),
                    free_bytes: disk.f_bavail.saturating_mul(disk.f_frsize),
                });
                let _ = answer.send(room);
            });
        };
        asking.push(async move {
            let is_fresh = source.refresh(ask).await;
            source.latest.take().flatten().filter(|_| is_fresh)
        });
    }
    join_all(asking).await
}

/// From the `fresh` shards only, since old offsets beside new watermarks would invent a lag.
async fn consumer_lags(
    broker: &Shards,
    image: &Image,
    sources: &mut [Source<Sample>],
    fresh: &[ShardId],
) -> Lags {
    let (mut positions, mut watermarks) = (Vec::new(), lag::Watermarks::default());
    for shard in fresh {
        if let Some(sample) = &mut sources[shard.0].latest {
            positions.extend(take(&mut sample.positions));
            watermarks.extend(take(&mut sample.replicas.watermarks));
        }
    }
    if let Some(shard) = fresh.first() {
        watermarks.extend(lag::ask_leaders((broker, *shard), image, &positions).await);
    }
    Lags::new(image, positions, &watermarks)
}
