//! Limits the size of the commands or entries that are sent together.

use serde::Serialize;

/// The most JSON in one command, and in the commands or entries that share a frame.
pub(crate) const MAX_BATCH_BYTES: u64 = 64 << 20;

pub(crate) fn json_bytes(value: &impl Serialize) -> u64 {
    let json = serde_json::to_vec(value).expect("metadata can be written as JSON");
    json.len() as u64
}

/// How many of `items` go in one frame: at least one, if there are any.
pub(crate) fn batch_len<T: Serialize>(items: impl IntoIterator<Item = T>) -> usize {
    let mut bytes = 0;
    let fits = |(index, item): &(usize, T)| {
        bytes += json_bytes(item);
        *index == 0 || bytes <= MAX_BATCH_BYTES
    };
    items.into_iter().enumerate().take_while(fits).count()
}
