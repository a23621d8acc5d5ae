//! One key and value as they were written, and lists of them.

use super::error::Origin;

/// A key and its value, neither of them checked yet.
#[derive(Clone)]
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    /// The value before its escapes were read, in which to look for placeholders.
    pub written: String,
    pub origin: Origin,
    /// The line of the same file whose different value this one replaces.
    pub replaces: Option<usize>,
}

impl Entry {
    pub fn new(key: &str, value: &str, origin: Origin) -> Entry {
        Entry {
            key: key.trim().to_owned(),
            value: value.trim().to_owned(),
            written: value.to_owned(),
            origin,
            replaces: None,
        }
    }
}

pub(super) fn has(entries: &[Entry], key: &str) -> bool {
    entries.iter().any(|entry| entry.key == key)
}

/// Adds an entry unless its key is given already.
pub(super) fn supply(entries: &mut Vec<Entry>, entry: Entry) {
    if !has(entries, &entry.key) {
        entries.push(entry);
    }
}

/// The key that sets `key` for one listener.
pub(super) fn scoped(listener: &str, key: &str) -> String {
    format!("listener.name.{}.{key}", listener.to_lowercase())
}
