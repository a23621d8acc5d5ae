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

const DELETED: &str = ".deleted";
const STRAY: &str = ".stray";
const DAMAGED: &str = ".damaged";

/// Deals with the folders that were in the data folder at the start.
pub(super) async fn sweep<D: Disk + Clock>(site: &Rc<Site<D>>, names: Vec<String>) {
    let image = site.image.borrow().clone();
    for name in names {
        if is_being_deleted(&name) {
            purge(site, name);
            continue;
        }
        let Some((topic, Ok(index))) = name.rsplit_once('-').map(|(t, n)| (t, n.parse::<usize>()))
        else {
            continue;
        };
        let topic = image.topic(topic);
        let partition = topic.and_then(|topic| topic.partitions.get(index));
        if partition.is_none_or(|partition| !partition.replicas.contains(&site.node)) {
            let was_removed = partition.is_some_and(|it| it.former.contains(&site.node));
            let cleared = async {
                match site.store.topic_id(&name).await? {
                    Some(id) if was_removed && topic.is_some_and(|topic| topic.id == id) => {
                        delete(site, &name, id).await;
                        Ok(())
                    }
                    other => clear_away(site, &name, other).await,
                }
            };
            if let Err(error) = cleared.await {
                tracing::error!("can't clear away the folder {name}: {error}");
            }
        }
    }
}

/// Frees the name of a folder that holds data of the topic `topic_id`, or of an unknown one.
pub(super) async fn clear_away<D: Disk + Clock>(
    site: &Rc<Site<D>>,
    name: &str,
    topic_id: Option<Uuid>,
) -> Result<(), Error> {
    if topic_id.is_some_and(|id| site.image.borrow().was_deleted(id)) {
        purge(site, rename(site, name, DELETED).await?);
    } else {
        let stray = rename(site, name, STRAY).await?;
        tracing::warn!("the folder {name} belongs to no known partition: kept as {stray}");
    }
    Ok(())
}

/// Frees the name of a damaged replica, so that it can be rebuilt.
pub(super) async fn keep_damaged<D: Disk + Clock>(site: &Site<D>, name: &str) -> Result<(), Error> {
    let kept = rename(site, name, DAMAGED).await?;
    tracing::warn!("rebuilding {name} from its leader; the damaged folder is kept as {kept}");
    Ok(())
}

/// Deletes the folder of a replica that the topic `topic_id` no longer has.
pub(super) async fn delete<D: Disk + Clock>(site: &Rc<Site<D>>, name: &str, topic_id: Uuid) {
    // A log that never opened may have left another topic's folder in its place.
    if matches!(site.store.topic_id(name).await, Ok(Some(other)) if other != topic_id) {
        return;
    }
    match rename(site, name, DELETED).await {
        Ok(renamed) => purge(site, renamed),
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
        // A new name can need a new block. Deleting in place doesn't.
        Err(error) if error.is_shortage() && site.store.purge(name).await.is_ok() => {}
        Err(error) => tracing::error!("can't delete partition {name}: {error}"),
    }
}

async fn rename<D: Disk + Clock>(
    site: &Site<D>,
    name: &str,
    suffix: &str,
) -> Result<String, Error> {
    let (time, count) = (
        site.store.disk().unix_ms(),
        site.renamings.replace(site.renamings.get() + 1),
    );
    // A file name has at most 255 bytes, and it is the end that tells partitions apart.
    let short = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    let renamed = format!("{short}.{time}.{count}{suffix}");
    site.store.rename(name, &renamed).await?;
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

fn purge<D: Disk + Clock>(site: &Rc<Site<D>>, name: String) {
    let owner = site.clone();
    site.outside.spawn(Box::pin(async move {
        if let Err(error) = owner.store.purge(&name).await {
            tracing::error!("{error}");
        }
    }));
}
