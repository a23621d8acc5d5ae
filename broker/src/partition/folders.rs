//! What happens to a folder that no partition owns.
//!
//! It is deleted only if the metadata says that its topic was. Any other is renamed `*.stray` and
//! left to the operator. Deleting starts with a rename to `*.deleted`, which frees the name at
//! once, and lets the next start finish what a crash interrupts.

use std::io::ErrorKind;
use std::rc::Rc;

use penstock_engine::Error;
use uuid::Uuid;

use super::Store;
use crate::metadata::Image;

const DELETED: &str = ".deleted";
const STRAY: &str = ".stray";

/// Deals with the folders that were in the data folder at the start.
pub(super) async fn sweep(store: &Rc<Store>, names: Vec<String>, image: &Image) {
    for name in names {
        if name.ends_with(DELETED) {
            purge(store, name);
            continue;
        }
        let Some((topic, Ok(index))) = name.rsplit_once('-').map(|(t, n)| (t, n.parse::<usize>()))
        else {
            continue;
        };
        if image
            .topic(topic)
            .is_none_or(|topic| index >= topic.partitions.len())
        {
            let cleared =
                async { clear_away(store, &name, store.topic_id(&name).await?, image).await };
            if let Err(error) = cleared.await {
                tracing::error!("can't clear away the folder {name}: {error}");
            }
        }
    }
}

/// Frees the name of a folder that holds data of the topic `topic_id`, or of an unknown one.
pub(super) async fn clear_away(
    store: &Rc<Store>,
    name: &str,
    topic_id: Option<Uuid>,
    image: &Image,
) -> Result<(), Error> {
    if topic_id.is_some_and(|id| image.was_deleted(id)) {
        purge(store, rename(store, name, DELETED).await?);
    } else {
        let stray = rename(store, name, STRAY).await?;
        tracing::warn!("the folder {name} belongs to no known partition: kept as {stray}");
    }
    Ok(())
}

/// Deletes the folder of a partition of the deleted topic `topic_id`.
pub(super) async fn delete(store: &Rc<Store>, name: &str, topic_id: Uuid) {
    // A log that never opened may have left another topic's folder in its place.
    if matches!(store.topic_id(name).await, Ok(Some(other)) if other != topic_id) {
        return;
    }
    match rename(store, name, DELETED).await {
        Ok(renamed) => purge(store, renamed),
        Err(Error::Io { source, .. }) if source.kind() == ErrorKind::NotFound => {}
        // A new name can need a new block. Deleting in place doesn't.
        Err(error) if error.is_shortage() && store.purge(name).await.is_ok() => {}
        Err(error) => tracing::error!("can't delete partition {name}: {error}"),
    }
}

async fn rename(store: &Store, name: &str, suffix: &str) -> Result<String, Error> {
    // A file name has at most 255 bytes.
    let renamed = format!(
        "{}.{}{suffix}",
        &name[..name.floor_char_boundary(200)],
        Uuid::new_v4().simple()
    );
    store.rename(name, &renamed).await?;
    Ok(renamed)
}

fn purge(store: &Rc<Store>, name: String) {
    let store = store.clone();
    let purge = async move {
        if let Err(error) = store.purge(&name).await {
            tracing::error!("{error}");
        }
    };
    compio::runtime::spawn(purge).detach();
}
