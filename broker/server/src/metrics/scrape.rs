//! Gathers the figures for a scrape, from the shards, disks and controller that answer in time.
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

use super::disk_space::DiskSpace;
use super::health::Health;
use super::lag::{self, Lags};
use super::monitored::{MonitoredNode, ShardHandles};
use super::page::Page;
use super::report;
use super::sample::Sample;

/// How long a shard, the controller or a disk has to answer.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(2);
/// The least time between the end of one gathering and the start of the next.
const PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Scraper {
    pub health: Arc<Health>,
    started: SystemTime,
    gathered: Mutex<Gathered>,
}

#[derive(Default)]
struct Gathered {
    last: Option<LastGathering>,
    shards: Vec<Source<Sample>>,
    disks: Vec<Source<Option<DiskSpace>>>,
    quorum: Source<QuorumStatus>,
}

struct LastGathering {
    began: Instant,
    ended: Instant,
    page: Bytes,
}

/// A shard, a disk or the controller. If it stops answering, it is asked nothing more until its
/// outstanding answer has come.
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
    /// Asks for a new value unless an answer is outstanding, and says whether one came in time.
    async fn refresh(&mut self, ask: impl FnOnce(oneshot::Sender<T>)) -> bool {
        // An answer that came after its scrape had ended is old by now.
        if let Some(Ok(late)) = self.awaited.as_mut().map(oneshot::Receiver::try_recv) {
            self.awaited = None;
            self.latest = Some(late);
        }
        self.awaited.take_if(|awaited| awaited.is_terminated());
        let awaited = self.awaited.get_or_insert_with(|| {
            let (answer, awaited) = oneshot::channel();
            ask(answer);
            awaited
        });
        let Ok(answer) = timeout(ANSWER_TIMEOUT, awaited).await else {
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
            Some(last) if last.began >= asked => return last.page.clone(),
            Some(last) => sleep_until(last.ended + PAUSE).await,
            None => {}
        }
        let began = Instant::now();
        let mut page = Page::default();
        if let Some(monitored) = self.health.monitored() {
            self.gather(monitored, gathered, &mut page).await;
        }
        report::node(&mut page, self.health.condition(), self.started);
        let page = page.finish();
        gathered.last = Some(LastGathering {
            began,
            ended: Instant::now(),
            page: page.clone(),
        });
        page
    }

    async fn gather(&self, monitored: &MonitoredNode, gathered: &mut Gathered, page: &mut Page) {
        let Gathered {
            shards,
            disks,
            quorum,
            ..
        } = gathered;
        let (fresh, spaces, _) = join3(
            sample(monitored.shards.as_ref(), shards),
            measure(&monitored.folders, disks),
            quorum.refresh(|answer| monitored.controller.quorum_status(answer)),
        )
        .await;
        report::disks(page, monitored, &spaces);
        if let Some(backend) = monitored.backend {
            report::io_backend(page, backend);
        }
        let Some(quorum_status) = &quorum.latest else {
            return;
        };
        report::quorum(page, quorum_status);
        let Some(broker) = &monitored.shards else {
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

/// Asks every shard for a sample, and gives the shards that answered in time.
async fn sample(broker: Option<&ShardHandles>, sources: &mut Vec<Source<Sample>>) -> Vec<ShardId> {
    let Some(ShardHandles { mailboxes, .. }) = broker else {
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

/// Measures each folder's file system, with `None` for one that fails or doesn't answer in time.
async fn measure(
    folders: &[PathBuf],
    sources: &mut Vec<Source<Option<DiskSpace>>>,
) -> Vec<Option<DiskSpace>> {
    sources.resize_with(folders.len(), Source::default);
    let mut asking = Vec::new();
    for (folder, source) in folders.iter().cloned().zip(sources) {
        let ask = move |answer: oneshot::Sender<Option<DiskSpace>>| {
            tokio::task::spawn_blocking(move || {
                let _ = answer.send(DiskSpace::of(&folder));
            });
        };
        asking.push(async move {
            let is_fresh = source.refresh(ask).await;
            source.latest.take().flatten().filter(|_| is_fresh)
        });
    }
    join_all(asking).await
}

/// Computes the lags from the `fresh` shards only, since old committed offsets beside new high
/// watermarks would invent a lag.
async fn consumer_lags(
    broker: &ShardHandles,
    image: &Image,
    sources: &mut [Source<Sample>],
    fresh: &[ShardId],
) -> Lags {
    let mut positions = Vec::new();
    let mut watermarks = lag::Watermarks::default();
    for shard in fresh {
        if let Some(sample) = &mut sources[shard.0].latest {
            positions.extend(take(&mut sample.positions));
            watermarks.extend(take(&mut sample.replicas.watermarks));
        }
    }
    if let Some(shard) = fresh.first() {
        watermarks.extend(lag::ask_leaders(broker, *shard, image, &positions).await);
    }
    Lags::new(image, positions, &watermarks)
}
