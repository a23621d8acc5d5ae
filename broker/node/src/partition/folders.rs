//! What happens to a folder that no partition can use.
//!
//! It is deleted only if the metadata says that its topic was, or that this replica was removed.
//! Any other is renamed `*.stray` or `*.damaged` and left to the operator. A replica keeps its
//! [earlier logs](super::earlier) as `*.earlier`, and deletes them itself.
//!
//! Deleting starts with a rename to `*.deleted`, which frees the name at once, and lets the next
//! start finish what a crash interrupts.

use std::io::ErrorKind;
use std::rc::Rc;

use penstock_engine::Error;
use penstock_engine::disk::Clock;
use penstock_metadata::PartitionId;
use uuid::Uuid;

use super::log_dirs::{EarlierFolder, Location};
use super::shared::SharedState;
use crate::env::Env;

const DELETED: &str = ".deleted";
const STRAY: &str = ".stray";
const DAMAGED: &str = ".damaged";
const EARLIER: &str = ".earlier";

/// Registers, deletes or sets aside each folder that was in a data folder at the start.
pub(super) async fn sweep<E: Env>(shared: &Rc<SharedState<E>>, log_dir: usize, names: Vec<String>) {
    for name in names {
        if name_before(&name, DELETED).is_some() {
            purge(shared, log_dir, name);
            continue;
        }
        let location = Location {
            log_dir,
            name: &name,
        };
        let examined = match name_before(&name, EARLIER) {
            Some(original) => examine_earlier(shared, location, original).await,
            None => examine(shared, location).await,
        };
        if let Err(error) = examined {
            tracing::error!(
                path = %shared.log_dirs.present[log_dir].display(),
                "can't clear away the folder {name}: {error}"
            );
        }
    }
}

async fn examine<E: Env>(shared: &Rc<SharedState<E>>, location: Location<'_>) -> Result<(), Error> {
    let Some((topic, index)) = topic_and_index(location.name) else {
        return Ok(());
    };
    let image = shared.image();
    let stored_id = shared.stores[location.log_dir].topic_id(location.name);
    let known = image
        .topic(topic)
        .and_then(|topic| Some((topic.id, topic.partitions.get(index as usize)?)));
    match known {
        Some((topic, partition)) if partition.replicas.contains(&shared.node) => {
            // An earlier topic of this name must not hide a replica that is in another folder.
            if !shared.log_dirs.is_single()
                && let Ok(Some(other)) = stored_id.await
                && other != topic
            {
                return clear_away(shared, location, Some(other)).await;
            }
            shared
                .log_dirs
                .found(PartitionId { topic, index }, location.log_dir);
            Ok(())
        }
        _ => match (stored_id.await?, known) {
            (Some(id), Some((topic, it))) if id == topic && it.former.contains(&shared.node) => {
                delete(shared, location, PartitionId { topic, index }).await;
                Ok(())
            }
            (other, _) => clear_away(shared, location, other).await,
        },
    }
}

/// The `original` name may have been shortened, so only the folder's contents tell its topic.
async fn examine_earlier<E: Env>(
    shared: &Rc<SharedState<E>>,
    location: Location<'_>,
    original: &str,
) -> Result<(), Error> {
    let topic_id = shared.stores[location.log_dir]
        .topic_id(location.name)
        .await?;
    let (Some(topic), Some((_, index))) = (topic_id, topic_and_index(original)) else {
        return clear_away(shared, location, topic_id).await;
    };
    let image = shared.image();
    let id = PartitionId { topic, index };
    let log_dir = location.log_dir;
    let name = location.name.to_owned();
    match image.partition(id) {
        Some(it) if it.replicas.contains(&shared.node) => {
            shared
                .log_dirs
                .add_earlier(id, EarlierFolder { log_dir, name });
            Ok(())
        }
        Some(it) if it.former.contains(&shared.node) => remove(shared, location).await,
        _ => clear_away(shared, location, topic_id).await,
    }
}

fn topic_and_index(name: &str) -> Option<(&str, i32)> {
    let (topic, index) = name.rsplit_once('-')?;
    Some((topic, index.parse().ok()?))
}

/// Frees the name of a folder that holds data of the topic `topic_id`, or of an unknown one.
pub(super) async fn clear_away<E: Env>(
    shared: &Rc<SharedState<E>>,
    location: Location<'_>,
    topic_id: Option<Uuid>,
) -> Result<(), Error> {
    if topic_id.is_some_and(|id| shared.image.borrow().was_deleted(id)) {
        purge(
            shared,
            location.log_dir,
            rename(shared, location, DELETED).await?,
        );
    } else {
        let name = location.name;
        let stray = rename(shared, location, STRAY).await?;
        tracing::warn!(
            path = %shared.log_dirs.present[location.log_dir].display(),
            "the folder {name} belongs to no known partition: kept as {stray}"
        );
    }
    Ok(())
}

/// Frees the name of a damaged replica, so that it can be rebuilt.
pub(super) async fn keep_damaged<E: Env>(
    shared: &SharedState<E>,
    location: Location<'_>,
) -> Result<(), Error> {
    let name = location.name;
    let kept = rename(shared, location, DAMAGED).await?;
    tracing::warn!(
        path = %shared.log_dirs.present[location.log_dir].display(),
        "rebuilding {name} from its leader; the damaged folder is kept as {kept}"
    );
    Ok(())
}

/// Frees the name of a replica that is to be copied afresh, whose log becomes an earlier one.
pub(super) async fn keep_earlier<E: Env>(
    shared: &SharedState<E>,
    location: Location<'_>,
    id: PartitionId,
) -> Result<(), Error> {
    let Location { log_dir, name } = location;
    let folder = EarlierFolder {
        log_dir,
        name: new_name(shared, name, EARLIER),
    };
    // A rename that fails may have happened all the same.
    shared.log_dirs.add_earlier(id, folder.clone());
    shared.stores[log_dir].rename(name, &folder.name).await
}

pub(super) async fn delete_earlier<E: Env>(
    shared: &Rc<SharedState<E>>,
    id: PartitionId,
    folder: &EarlierFolder,
) -> Result<(), Error> {
    remove(shared, folder.location()).await?;
    shared.log_dirs.forget_earlier(id, folder);
    Ok(())
}

/// Deletes the folders of a replica that its topic no longer has.
pub(super) async fn delete<E: Env>(
    shared: &Rc<SharedState<E>>,
    location: Location<'_>,
    id: PartitionId,
) {
    let store = &shared.stores[location.log_dir];
    let name = location.name;
    for folder in shared.log_dirs.earlier(id) {
        if let Err(error) = delete_earlier(shared, id, &folder).await {
            tracing::error!(
                partition = %name,
                "can't delete an earlier log of partition {name}: {error}"
            );
        }
    }
    // A log that never opened may have left another topic's folder in its place.
    if !matches!(store.topic_id(name).await, Ok(Some(other)) if other != id.topic)
        && let Err(error) = remove(shared, location).await
    {
        return tracing::error!(partition = %name, "can't delete partition {name}: {error}");
    }
    shared.log_dirs.deleted(id);
}

async fn remove<E: Env>(shared: &Rc<SharedState<E>>, location: Location<'_>) -> Result<(), Error> {
    let store = &shared.stores[location.log_dir];
    match rename(shared, location, DELETED).await {
        Ok(renamed) => purge(shared, location.log_dir, renamed),
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
        // On a full disk a rename can fail for want of a block, which deleting in place doesn't
        // need.
        Err(error) if error.is_shortage() && store.purge(location.name).await.is_ok() => {}
        Err(error) => return Err(error),
    }
    Ok(())
}

async fn rename<E: Env>(
    shared: &SharedState<E>,
    location: Location<'_>,
    suffix: &str,
) -> Result<String, Error> {
    let Location { log_dir, name } = location;
    let renamed = new_name(shared, name, suffix);
    shared.stores[log_dir].rename(name, &renamed).await?;
    Ok(renamed)
}

fn new_name<E: Env>(shared: &SharedState<E>, name: &str, suffix: &str) -> String {
    let time = shared.disk().unix_ms();
    let count = shared.rename_count.replace(shared.rename_count.get() + 1);
    // A file name has at most 255 bytes, and it is the end that tells partitions apart.
    let short = &name[name.ceil_char_boundary(name.len().saturating_sub(200))..];
    format!("{short}.{time}.{count}{suffix}")
}

/// What is left of a folder's old name, if [`new_name`] made this one rather than an operator.
fn name_before<'a>(name: &'a str, suffix: &str) -> Option<&'a str> {
    let is_number = |part: Option<&str>| part.is_some_and(|part| part.parse::<u64>().is_ok());
    let mut parts = name.strip_suffix(suffix)?.rsplitn(3, '.');
    (is_number(parts.next()) && is_number(parts.next())).then(|| parts.next())?
}

fn purge<E: Env>(shared: &Rc<SharedState<E>>, log_dir: usize, name: String) {
    let owner = shared.clone();
    shared.spawn(async move {
        if let Err(error) = owner.stores[log_dir].purge(&name).await {
            tracing::error!(path = %owner.log_dirs.present[log_dir].display(), "{error}");
        }
    });
}
