//! What happens to a folder that no partition can use.
//!
//! It is deleted only if the metadata says that its topic was, or that this replica was removed.
//! Any other is renamed `*.stray` or `*.damaged` and left to the operator. A replica keeps its
//! [earlier logs](super::earlier) as `*.earlier`, and deletes them itself.
//!
//! Deleting starts with a rename to `*.deleted`, which frees the name at once, and lets the next
//! start finish what a crash interrupts.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::rc::Rc;

use penstock_engine::disk::Clock;
use penstock_engine::{Contents, Error};
use penstock_metadata::PartitionId;
use uuid::Uuid;

use super::log_dirs::{EarlierFolder, Location};
use super::shared::SharedState;
use crate::env::Env;

const DELETED: &str = ".deleted";
const STRAY: &str = ".stray";
const DAMAGED: &str = ".damaged";
const EARLIER: &str = ".earlier";

/// A folder that has a partition's name, and doesn't show whose it is. A failed deletion of an
/// earlier topic of that name may have left it.
struct Unproven<'a> {
    id: PartitionId,
    location: Location<'a>,
    doubt: Doubt,
}

/// Why a folder doesn't show whose it is, with the likeliest to be the replica's first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Doubt {
    Unreadable,
    Unidentified,
    Empty,
}

/// Registers, deletes or sets aside each folder that was in the data folders at the start.
pub(super) async fn sweep<E: Env>(shared: &Rc<SharedState<E>>, listings: &[Vec<String>]) {
    let mut unproven = Vec::new();
    for (log_dir, names) in listings.iter().enumerate() {
        for name in names {
            if name_before(name, DELETED).is_some() {
                purge(shared, log_dir, name.clone());
                continue;
            }
            let location = Location { log_dir, name };
            let examined = match name_before(name, EARLIER) {
                Some(original) => examine_earlier(shared, location, original).await,
                None => examine(shared, location, &mut unproven).await,
            };
            if let Err(error) = examined {
                log_failure(shared, location, &error);
            }
        }
    }
    place_unproven(shared, unproven).await;
}

/// Deals with a folder whose contents settle what it is, and otherwise adds it to `unproven`.
async fn examine<'a, E: Env>(
    shared: &Rc<SharedState<E>>,
    location: Location<'a>,
    unproven: &mut Vec<Unproven<'a>>,
) -> Result<(), Error> {
    let Some((topic, index)) = topic_and_index(location.name) else {
        return Ok(());
    };
    let image = shared.image();
    let store = &shared.stores[location.log_dir];
    let known = image
        .topic(topic)
        .and_then(|topic| Some((topic.id, topic.partitions.get(index as usize)?)));
    let Some((topic, partition)) = known else {
        return clear_away(shared, location, store.topic_id(location.name).await?).await;
    };
    let id = PartitionId { topic, index };
    let is_assigned = partition.replicas.contains(&shared.node);
    if is_assigned && shared.log_dirs.is_single() {
        shared.log_dirs.found(id, location.log_dir);
        return Ok(());
    }
    let doubt = match store.inspect(location.name).await {
        Ok(Contents::Log { topic_id, .. }) if topic_id == topic => {
            shared.log_dirs.found(id, location.log_dir);
            if !is_assigned && partition.former.contains(&shared.node) {
                delete(shared, location, id).await;
            } else if !is_assigned {
                clear_away(shared, location, Some(topic)).await?;
                shared.log_dirs.forget(id, location.log_dir);
            }
            return Ok(());
        }
        Ok(Contents::Log { topic_id, .. }) => {
            return clear_away(shared, location, Some(topic_id)).await;
        }
        Ok(_) if !is_assigned => return clear_away(shared, location, None).await,
        Ok(Contents::Unidentified { is_empty: false }) => Doubt::Unidentified,
        Ok(Contents::Unidentified { is_empty: true } | Contents::Nothing) => Doubt::Empty,
        Err(error) => {
            tracing::error!(
                path = %shared.log_dirs.present[location.log_dir].display(),
                "can't tell whose the folder {} is: {error}",
                location.name
            );
            Doubt::Unreadable
        }
    };
    unproven.push(Unproven {
        id,
        location,
        doubt,
    });
    Ok(())
}

/// Takes each folder for its partition's, unless another has a better claim, or may have in a data
/// folder that is missing.
async fn place_unproven<E: Env>(shared: &Rc<SharedState<E>>, mut folders: Vec<Unproven<'_>>) {
    let log_dirs = &shared.log_dirs;
    let ids = folders.iter().map(|folder| folder.id);
    let proven: HashSet<_> = ids.filter(|id| log_dirs.is_placed(*id)).collect();
    folders.sort_by_key(|folder| folder.doubt);
    for folder in folders {
        let is_placed = log_dirs.is_placed(folder.id);
        let is_stray = match folder.doubt {
            // The folder may hold a newer log than the one that could be read.
            Doubt::Unreadable => false,
            Doubt::Unidentified => proven.contains(&folder.id),
            Doubt::Empty => is_placed,
        };
        if is_stray {
            if let Err(error) = clear_away(shared, folder.location, None).await {
                log_failure(shared, folder.location, &error);
            }
        } else if is_placed || log_dirs.missing.is_empty() {
            log_dirs.found(folder.id, folder.location.log_dir);
        }
    }
}

fn log_failure<E: Env>(shared: &SharedState<E>, location: Location<'_>, error: &Error) {
    tracing::error!(
        path = %shared.log_dirs.present[location.log_dir].display(),
        "can't clear away the folder {}: {error}",
        location.name
    );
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
    shared.log_dirs.forget(id, location.log_dir);
}

/// Frees a name durably, so that no power cut brings the folder back beside a successor.
async fn remove<E: Env>(shared: &Rc<SharedState<E>>, location: Location<'_>) -> Result<(), Error> {
    let store = &shared.stores[location.log_dir];
    match rename(shared, location, DELETED).await {
        Ok(renamed) => purge(shared, location.log_dir, renamed),
        // An earlier attempt may have renamed it, and failed to sync that.
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {
            store.sync_names().await?;
        }
        // On a full disk a rename can fail for want of a block, which deleting in place doesn't
        // need.
        Err(error) if error.is_shortage() && store.purge(location.name).await.is_ok() => {
            store.sync_names().await?;
        }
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
