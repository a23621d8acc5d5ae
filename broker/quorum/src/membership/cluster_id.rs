//! How a cluster gets its id.
//!
//! Nodes tell clusters apart by their ids, and one `cluster.id` is often copied into many compose
//! files. So a given id is stored as `<given>/<own>`, and only clients see it without the rest.
//! The cluster's own part is a UUID of version 7, which begins with the time of its founding.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use penstock_metadata::Image;
use uuid::{Builder, Uuid};

use crate::error::ControllerError;

pub(crate) fn generate(given: Option<&str>) -> String {
    let now_ms = UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64;
    let uuid = Builder::from_unix_timestamp_millis(now_ms, &rand::random()).into_uuid();
    let own = BASE64_URL_SAFE_NO_PAD.encode(uuid);
    match given {
        Some(given) => format!("{given}/{own}"),
        None => own,
    }
}

/// When a cluster was founded. `None`, which is before any time, for an id that doesn't say.
pub(crate) fn founded(id: &str) -> Option<SystemTime> {
    let bytes = BASE64_URL_SAFE_NO_PAD.decode(id.rsplit('/').next()?).ok()?;
    let (seconds, nanos) = Uuid::from_slice(&bytes).ok()?.get_timestamp()?.to_unix();
    UNIX_EPOCH.checked_add(Duration::new(seconds, nanos))
}

/// Refuses a cluster that was given another id than this node expects.
pub(crate) fn check(given: Option<&str>, image: &Image) -> Result<(), ControllerError> {
    let actual = image.public_cluster_id();
    let Some(given) = given.filter(|given| *given != actual) else {
        return Ok(());
    };
    let text = format!("cluster.id is {given}, but this cluster's id is {actual}");
    if actual != image.cluster_id {
        return Err(ControllerError::Refused(text));
    }
    tracing::warn!("{text}, which it keeps: it was formed without one");
    Ok(())
}
