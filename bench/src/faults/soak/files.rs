//! What the soak does with running brokers' segments: it flips a bit, and compares the replicas.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::error::{During, Error};
use crate::faults::rig::Rig;

/// Returns once the node has set the damaged replica aside, which it does only to rebuild it.
pub(super) fn flip_until_found(rig: &mut Rig<'_>, id: usize, mut rng: Rng) -> Result<(), Error> {
    let data = rig.node(id).data();
    let set_aside = || entries(&data, Some("damaged")).map_or(0, |found| found.len());
    let before = set_aside();
    let (segment, position) = flip(&data, &mut rng).during("flip a bit")?;
    let segment = segment.strip_prefix(&data).unwrap_or(&segment).display();
    rig.tell(format!("a bit of byte {position} of {segment} has flipped"));
    rig.until("the damage to be found", |_| set_aside() > before)
}

/// The partitions whose replicas differ once nothing is written. Clients read only the leader's.
pub(super) fn divergences(rig: &mut Rig<'_>, topics: [&str; 2]) -> Result<Vec<String>, Error> {
    rig.until_in_sync()?;
    let mut found = Vec::new();
    for name in topics
        .iter()
        .flat_map(|topic| (0..3).map(move |index| format!("{topic}-{index}")))
    {
        // A follower that is in sync may still be writing the last marker.
        let copies = rig.get(
            &format!("the replicas of {name} to be of one size"),
            |rig| {
                let copies = rig
                    .all()
                    .into_iter()
                    .map(|id| contents(&rig.node(id).data().join(&name)));
                let copies = copies.collect::<io::Result<Vec<_>>>()?;
                let sizes = Vec::from_iter(copies.iter().map(Vec::len));
                let agree = sizes.iter().all(|size| *size > 0 && *size == sizes[0]);
                agree
                    .then_some(copies)
                    .ok_or(io::Error::other(format!("they have {sizes:?} bytes")))
            },
        )?;
        if copies.iter().any(|copy| *copy != copies[0]) {
            found.push(format!("the replicas of {name} have different bytes"));
        }
    }
    Ok(found)
}

fn contents(folder: &Path) -> io::Result<Vec<u8>> {
    let segments = entries(folder, Some("log"))?.into_iter().map(fs::read);
    Ok(segments.collect::<io::Result<Vec<_>>>()?.concat())
}

/// In the older half of any partition's segment, since its tail may be about to be cut.
fn flip(data: &Path, rng: &mut Rng) -> io::Result<(PathBuf, u64)> {
    let mut segments = Vec::new();
    for folder in entries(data, None)?.iter().filter(|it| it.is_dir()) {
        if !folder.ends_with("quorum") {
            segments.extend(entries(folder, Some("log"))?);
        }
    }
    segments.retain(|path| path.metadata().is_ok_and(|it| it.len() > 1000));
    let path = rng.choice(segments).ok_or(io::ErrorKind::NotFound)?;
    let file = File::options().read(true).write(true).open(&path)?;
    let (position, mut byte) = (rng.u64(..file.metadata()?.len() / 2), [0]);
    file.read_exact_at(&mut byte, position)?;
    file.write_all_at(&[byte[0] ^ (1 << rng.u8(..8))], position)?;
    file.sync_data().map(|()| (path, position))
}

fn entries(folder: &Path, extension: Option<&str>) -> io::Result<Vec<PathBuf>> {
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut paths = paths.collect::<io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().and_then(|it| it.to_str()) == extension);
    paths.sort();
    Ok(paths)
}
