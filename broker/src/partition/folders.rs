//! What happens to a folder that no partition can use.
//!
//! It is deleted only if the metadata says that its topic was, or that this replica was removed.
//! Any other is renamed `*.stray` or `*.damaged` and left to the operator.
//!
//! Deleting starts with a rename to `*.deleted`, which frees
//! the name at once, and lets the next start finish what a crash interrupts.

use std::io::ErrorKind;
use std::rc::Rc;

use penstock_engine::Error;
use penstock_engine::disk::{Clock, Disk};
use uuid::Uuid;

use super::Site;
use crate::metadata::PartitionId;

const DELETED: &str = ".deleted";
const STRAY: &str = ".stray";
const DAMAGED: &str = ".damaged";

/// A subfolder of one of the data folders.
#[derive(Clone, Copy)]
pub(super) struct Place<'a> {
    pub home: usize,
    pub name: &'a str,
}

/// Deals with the folders that were in a data folder at the start.
pub(super) async fn sweep<D: Disk + Clock>(site: &Rc<Site<D>>, home: usize, names: Vec<String>) {
    for name in names {
        if is_being_deleted(&name) {
            purge(site, home, name);
        } else if let Err(error) = examine(site, Place { home, name: &name }).await {
            tracing::error!("can't clear away the folder {name}: {error}");
        }
    }
}

async fn examine<D: Disk + Clock>(site: &Rc<Site<D>>, place: Place<'_>) -> Result<(), Error> {
    let parts = place.name.rsplit_once('-');
    let Some((topic, Ok(index))) = parts.map(|(topic, index)| (topic, index.parse::<i32>())) else {
        return Ok(());
    };
    let (image, stored_id) = (site.image(), site.stores[place.home].topic_id(place.name));
    let known = image
        .topic(topic)
        .and_then(|topic| Some((topic.id, topic.partitions.get(index as usize)?)));
    match known {
        Some((topic, partition)) if partition.replicas.contains(&site.node) => {
            // An earlier topic of this name must not hide a replica that is in another folder.
            if !site.homes.is_single()
                && let Ok(Some(other)) = stored_id.await
                && other != topic
            {
                return clear_away(site, place, Some(other)).await;
            }
            site.homes.found(PartitionId { topic, index }, place.home);
            Ok(())
        }
        _ => match (stored_id.await?, known) {
            (Some(id), Some((topic, it))) if id == topic && it.former.contains(&site.node) => {
                delete(site, place, PartitionId { topic, index }).await;
                Ok(())
            }
            (other, _) => clear_away(site, place, other).await,
        },
    }
}

/// Frees the name of a folder that holds data of the topic `topic_id`, or of an unknown one.
pub(super) async fn clear_away<D: Disk + Clock>(
    site: &Rc<Site<D>>,
    place: Place<'_>,
    topic_id: Option<Uuid>,
) -> Result<(), Error> {
    if topic_id.is_some_and(|id| site.image.borrow().was_deleted(id)) {
        purge(site, place.home, rename(site, place, DELETED).await?);
    } else {
        let (name, stray) = (place.name, rename(site, place, STRAY).await?);
        tracing::warn!("the folder {name} belongs to no known partition: kept as {stray}");
    }
    Ok(())
}

/// Frees the name of a damaged replica, so that it can be rebuilt.
pub(super) async fn keep_damaged<D: Disk + Clock>(
    site: &Site<D>,
    place: Place<'_>,
) -> Result<(), Error> {
    let (name, kept) = (place.name, rename(site, place, DAMAGED).await?);
    tracing::warn!("rebuilding {name} from its leader; the damaged folder is kept as {kept}");
    Ok(())
}

/// Deletes the folder of a replica that its topic no longer has.
pub(super) async fn delete<D: Disk + Clock>(site: &Rc<Site<D>>, place: Place<'_>, id: PartitionId) {
    let (store, name) = (&site.stores[place.home], place.name);
    // A log that never opened may have left another topic's folder in its place.
    if !matches!(store.topic_id(name).await, Ok(Some(other)) if other != id.topic) {
        match rename(site, place, DELETED).await {
            Ok(renamed) => purge(site, place.home, renamed),
            Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
            // A new name can need a new block. Deleting in place doesn't.
            Err(error) if error.is_shortage() && store.purge(name).await.is_ok() => {}
            Err(error) => return tracing::error!("can't delete partition {name}: {error}"),
        }
    }
    site.homes.deleted(id);
}

async fn rename<D: Disk + Clock>(
    site: &Site<D>,
    Place { home, name }: Place<'_>,
    suffix: &str,
) -> Result<String, Error> {
    let (time, count) = (
        site.disk().unix_ms(),
        site.renamings.replace(site.renamings.get() + 1),
    );
    // A file name has at most 255 bytes, and it is the end that tells partitions apart.
    let short = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    let renamed = format!("{short}.{time}.{count}{suffix}");
    site.stores[home].rename(name, &renamed).await?;
    Ok(renamed)
}

/// Whether [`rename`] made this name, rather than an operator.
fn is_being_deleted(name: &str) -> bool {
    let is_number = |part: Option<&str>| part.is_some_and(|part| part.parse::<u64>().is_ok());
    name.strip_suffix(DELETED).is_some_and(|rest| {
        let mut parts = rest.rsplit('.');
        is_number(parts.next()) && is_number(parts.next()) && parts.next().is_some()
    })
}

fn purge<D: Disk + Clock>(site: &Rc<Site<D>>, home: usize, name: String) {
    let owner = site.clone();
    site.outside.spawn(Box::pin(async move {
        if let Err(error) = owner.stores[home].purge(&name).await {
            tracing::error!("{error}");
        }
    }));
}
