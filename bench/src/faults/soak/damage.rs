//! Damage to stored files that leaves a sound copy of every batch, and so may cost nothing.
//!
//! Each fault returns once all replicas have their bytes back.

use std::fs;
use std::io;

use fastrand::Rng;
use rustix::process::Signal;

use super::clients::{LEDGER, ORDERS};
use super::disk::{self, BLOCK_BYTES};
use super::replicas::{self, Segment, Stored, Stretch};
use crate::error::{During, Error};
use crate::faults::session::Place;
use crate::faults::test_cluster::TestCluster;

const INTERNAL_TOPICS: [&str; 2] = ["__consumer_offsets", "__transaction_state"];
const HEADER_BYTES: usize = 61;

/// One bit of any replica on the node, those of the coordinators included.
pub(super) fn flip_one(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    let topics = [ORDERS, LEDGER, INTERNAL_TOPICS[0], INTERNAL_TOPICS[1]];
    let stretch = any_stretch(cluster, id, &topics, rng)?;
    let [batch] = distinct(&stretch, rng);
    flip(cluster, id, stretch.place, batch, rng)?;
    mend(cluster, &stretch, &[batch], rng)
}

/// Every replica loses two of three batches, so that none can mend another alone.
pub(super) fn flip_several(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    let stretch = any_stretch(cluster, id, &[ORDERS, LEDGER], rng)?;
    let batches: [_; 3] = distinct(&stretch, rng);
    let mut targets = Vec::new();
    for id in cluster.all() {
        for batch in [batches[id - 1], batches[id % 3]] {
            targets.push(Target::find(cluster, id, stretch.place, batch, rng)?);
        }
    }
    // A running node might swap the segment between two flips.
    let is_stopped = rng.bool();
    match is_stopped {
        true => cluster.end(&cluster.all(), any_signal(rng))?,
        false => (cluster.all().into_iter()).for_each(|id| cluster.signal(id, Signal::STOP)),
    }
    let flipped = targets.iter().try_for_each(|target| target.flip(cluster));
    (cluster.all().into_iter()).for_each(|id| cluster.signal(id, Signal::CONT));
    flipped?;
    if is_stopped {
        cluster.restart(&cluster.all())?;
    }
    mend(cluster, &stretch, &batches, rng)
}

/// The only whole replica is taken away, and then copied afresh from the two damaged ones.
pub(super) fn flip_and_move(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    let stretch = any_stretch(cluster, id, &[ORDERS, LEDGER], rng)?;
    let batches: [_; 2] = distinct(&stretch, rng);
    let order = [id % 3 + 1, (id + 1) % 3 + 1, id];
    for (id, batch) in order.into_iter().zip(batches) {
        flip(cluster, id, stretch.place, batch, rng)?;
    }
    for count in [2, 3] {
        reassign(cluster, stretch.place, &order[..count])?;
    }
    mend(cluster, &stretch, &batches, rng)
}

/// The oldest segment, or one between it and the active one.
pub(super) fn remove_segment(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    let is_oldest = rng.bool();
    let (place, segment) = rolled_segment(cluster, id, is_oldest, rng)?;
    let stretch = Stretch::of(cluster, place, &segment).during("read a segment")?;
    while_stopped(cluster, id, &stretch, rng, |rng| {
        fs::remove_file(&segment.path)?;
        if rng.bool() {
            let _ = fs::remove_file(segment.path.with_extension("idx"));
        }
        let (topic, index) = place;
        Ok(format!(
            "segment {} of {topic}-{index} is gone",
            segment.base_offset
        ))
    })
}

/// Removes an index or a checkpoint, or flips a bit of it.
pub(super) fn spoil_side_file(
    cluster: &mut TestCluster<'_>,
    id: usize,
    is_index: bool,
    rng: &mut Rng,
) -> Result<(), Error> {
    let (place, segment) = rolled_segment(cluster, id, !is_index, rng)?;
    let stretch = Stretch::of(cluster, place, &segment).during("read a segment")?;
    let path = match is_index {
        true => segment.path.with_extension("idx"),
        false => segment.path.with_file_name("checkpoint"),
    };
    cluster.until(&format!("{} to be written", path.display()), |_| {
        path.exists()
    })?;
    while_stopped(cluster, id, &stretch, rng, |rng| {
        let name = path.file_name().unwrap_or_default().display();
        let name = format!("{}-{}/{name}", place.0, place.1);
        let mut bytes = fs::read(&path)?;
        if rng.bool() || bytes.is_empty() {
            return fs::remove_file(&path).map(|()| format!("{name} is gone"));
        }
        let position = rng.usize(..bytes.len());
        bytes[position] ^= 1 << rng.u8(..8);
        fs::write(&path, bytes).map(|()| format!("a bit of byte {position} of {name} has flipped"))
    })
}

/// After a power cut, the damaged frame may have been the node's only copy of its records.
pub(super) fn flip_in_journal(
    cluster: &mut TestCluster<'_>,
    id: usize,
    rng: &mut Rng,
) -> Result<(), Error> {
    match cluster.shape.has_images && rng.bool() {
        true => cluster.cut_power(&[id])?,
        false => cluster.end(&[id], Signal::KILL)?,
    }
    let step = flip_frame(cluster, id, rng).during("damage a journal")?;
    cluster.tell(step);
    cluster.restart(&[id])
}

fn flip_frame(cluster: &TestCluster<'_>, id: usize, rng: &mut Rng) -> io::Result<String> {
    /// A frame starts a block with its file's nonce, which is followed by a size and a checksum.
    const NONCE_BYTES: usize = 16;
    let mut frames = Vec::new();
    for path in disk::entries(&cluster.node(id).data().join("journal"), "jnl")? {
        let bytes = disk::read(&path)?;
        let mut blocks = bytes.chunks_exact(BLOCK_BYTES).enumerate();
        let label = blocks.next().map_or(&[][..], |(_, block)| &block[..64]);
        let is_frame = |block: &[u8]| {
            let nonce = &block[..NONCE_BYTES];
            nonce != [0; NONCE_BYTES] && label.windows(NONCE_BYTES).any(|it| it == nonce)
        };
        let starts = blocks.filter(|(_, block)| is_frame(block));
        frames.extend(starts.map(|(index, _)| (path.clone(), index * BLOCK_BYTES)));
    }
    let Some((path, start)) = rng.choice(frames) else {
        return Ok("the journals hold nothing to damage".to_owned());
    };
    let position = start + rng.usize(..128);
    disk::flip(&path, position, rng.u8(..8))?;
    let name = path.file_name().unwrap_or_default().display();
    Ok(format!(
        "a bit of byte {position} of journal/{name} has flipped"
    ))
}

/// A bit in one replica's copy of a batch.
pub(super) struct Target {
    id: usize,
    segment: Segment,
    position: usize,
    bit: u8,
    step: String,
}

impl Target {
    /// Half of all flips are in the header, part of which no checksum covers.
    fn find(
        cluster: &TestCluster<'_>,
        id: usize,
        place: Place<'_>,
        batch: &Stored,
        rng: &mut Rng,
    ) -> Result<Target, Error> {
        let span = [HEADER_BYTES, batch.bytes.len()][rng.usize(..2)];
        let within = rng.fork().usize(..span);
        Target::at(cluster, id, place, batch.offsets.start, within, rng.u8(..8))
    }

    pub fn at(
        cluster: &TestCluster<'_>,
        id: usize,
        place: Place<'_>,
        offset: i64,
        within: usize,
        bit: u8,
    ) -> Result<Target, Error> {
        let locate = || {
            let mut segments = replicas::segments(&replicas::folder(cluster, id, place))?;
            segments.retain(|it| it.base_offset <= offset);
            let segment = segments.pop().ok_or(io::ErrorKind::NotFound)?;
            let mut batches = replicas::batches(&disk::read(&segment.path)?).into_iter();
            let batch = batches.find(|it| it.offsets.start == offset);
            let position = batch.ok_or(io::ErrorKind::NotFound)?.bytes.start + within;
            io::Result::Ok((segment, position))
        };
        let name = format!("offset {offset} of {}-{} on node {id}", place.0, place.1);
        let (segment, position) = locate().during(format_args!("find {name}"))?;
        Ok(Target {
            id,
            segment,
            position,
            bit,
            step: format!("bit {bit} of byte {within} at {name} has flipped"),
        })
    }

    pub fn flip(&self, cluster: &mut TestCluster<'_>) -> Result<(), Error> {
        disk::flip(&self.segment.path, self.position, self.bit)
            .during(format_args!("flip a bit on node {}", self.id))?;
        cluster.tell(&self.step);
        Ok(())
    }
}

fn flip(
    cluster: &mut TestCluster<'_>,
    id: usize,
    place: Place<'_>,
    batch: &Stored,
    rng: &mut Rng,
) -> Result<(), Error> {
    Target::find(cluster, id, place, batch, rng)?.flip(cluster)
}

/// Either a consumer meets the damage first, or a scrub has to.
fn mend(
    cluster: &mut TestCluster<'_>,
    stretch: &Stretch,
    batches: &[&Stored],
    rng: &mut Rng,
) -> Result<(), Error> {
    if rng.bool() && !INTERNAL_TOPICS.contains(&stretch.place.0) {
        for batch in batches {
            until_served(cluster, stretch.place, batch.offsets.start)?;
        }
    }
    stretch.until_whole(cluster)
}

fn until_served(cluster: &mut TestCluster<'_>, place: Place<'_>, offset: i64) -> Result<(), Error> {
    let what = format!("offset {offset} of {}-{} to be served", place.0, place.1);
    cluster.get(&what, |cluster| {
        match cluster.session.fetch(place, offset)? {
            found if found.next > offset => Ok(()),
            _ => Err(Error::Broker("the answer is empty".to_owned())),
        }
    })
}

fn while_stopped(
    cluster: &mut TestCluster<'_>,
    id: usize,
    stretch: &Stretch,
    rng: &mut Rng,
    damage: impl FnOnce(&mut Rng) -> io::Result<String>,
) -> Result<(), Error> {
    cluster.end(&[id], any_signal(rng))?;
    let step = damage(rng).during("damage a file")?;
    cluster.tell(step);
    cluster.restart(&[id])?;
    mend(cluster, stretch, &[&stretch.batches[0]], rng)
}

fn any_signal(rng: &mut Rng) -> Signal {
    [Signal::KILL, Signal::TERM][rng.usize(..2)]
}

pub(super) fn reassign(
    cluster: &mut TestCluster<'_>,
    place: Place<'_>,
    ids: &[usize],
) -> Result<(), Error> {
    let name = format!("{}-{}", place.0, place.1);
    cluster.get("a reassignment to begin", |cluster| {
        cluster.session.reassign(place, ids)
    })?;
    cluster.until(&format!("{name} to move to {ids:?}"), |cluster| {
        // Each broker is asked in turn, since any one may be behind in its metadata.
        cluster.all().iter().all(|_| {
            let all = cluster
                .session
                .partitions(Some(place.0))
                .unwrap_or_default();
            let mut all = all.iter().filter(|it| it.name == name);
            all.any(|it| it.count == ids.len() && it.isr.len() == ids.len())
        })
    })?;
    cluster.tell(format!("{name} is on {ids:?}"));
    Ok(())
}

/// Of at least three batches.
fn any_stretch(
    cluster: &mut TestCluster<'_>,
    id: usize,
    topics: &[&'static str],
    rng: &mut Rng,
) -> Result<Stretch, Error> {
    let mut rng = rng.fork();
    cluster.get("batches to damage", |cluster| {
        let place = (topics[rng.usize(..topics.len())], rng.i32(0..3));
        let segments = replicas::segments(&replicas::folder(cluster, id, place))?;
        let segment = rng.choice(segments).ok_or(io::ErrorKind::NotFound)?;
        let stretch =
            Some(Stretch::of(cluster, place, &segment)?).filter(|it| it.batches.len() >= 3);
        stretch.ok_or(io::Error::other("too little is written"))
    })
}

/// A rolled segment of the node's: an oldest one, or a later one that is large enough for an index.
/// It waits for one as long as the logs grow.
fn rolled_segment(
    cluster: &mut TestCluster<'_>,
    id: usize,
    is_oldest: bool,
    rng: &mut Rng,
) -> Result<(Place<'static>, Segment), Error> {
    let size = |segment: &Segment| segment.path.metadata().map_or(0, |it| it.len() as usize);
    let least = if is_oldest {
        4 * BLOCK_BYTES
    } else {
        super::INDEXED_BYTES
    };
    loop {
        let mut found = Vec::new();
        for place in [ORDERS, LEDGER]
            .into_iter()
            .flat_map(|it| [(it, 0), (it, 1), (it, 2)])
        {
            let folder = replicas::folder(cluster, id, place);
            let mut rolled = replicas::segments(&folder).during("list segments")?;
            rolled.pop();
            let later = rolled.split_off(rolled.len().min(1));
            let wanted = if is_oldest { rolled } else { later }.into_iter();
            found.extend(wanted.filter(|it| size(it) > least).map(|it| (place, it)));
        }
        if !found.is_empty() {
            return Ok(found.swap_remove(rng.fork().usize(..found.len())));
        }
        let folder = replicas::folder(cluster, id, (ORDERS, 0));
        let total = || replicas::segments(&folder).map_or(0, |all| all.iter().map(size).sum());
        let before: usize = total();
        cluster.until("segments to grow", |_| total() > before + BLOCK_BYTES)?;
    }
}

fn distinct<'a, const N: usize>(stretch: &'a Stretch, rng: &mut Rng) -> [&'a Stored; N] {
    let mut batches = Vec::from_iter(&stretch.batches);
    rng.fork().shuffle(&mut batches);
    std::array::from_fn(|index| batches[index])
}
