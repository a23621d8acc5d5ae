//! How a cluster gets its id.
//!
//! Nodes tell clusters apart by their ids, and one `cluster.id` is often copied into many compose
//! files. So a given id is stored as `<given>/<random>`, and only clients see it without the rest.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use uuid::Uuid;

use super::ControllerError;
use crate::metadata::Image;

pub(super) fn generate(given: Option<&str>) -> String {
    loop {
        let random = BASE64_URL_SAFE_NO_PAD.encode(Uuid::new_v4());
        match given {
            Some(given) => return format!("{given}/{random}"),
            // Command-line tools would take a leading dash for an option.
            None if random.starts_with('-') => {}
            None => return random,
        }
    }
}

/// Refuses a cluster that was given another id than this node expects.
pub(super) fn check(given: Option<&str>, image: &Image) -> Result<(), ControllerError> {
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
