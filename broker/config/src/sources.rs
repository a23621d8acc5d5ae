//! Gathers keys and values from the file, the environment and the command line.
//!
//! Each key comes out once, with the value that was written last in that order. A container's
//! defaults fill in what none of them gives.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

use super::container::{self, Variables};
use super::error::{ConfigError, Origin};
use super::properties;

const MAX_FILE_BYTES: u64 = 1 << 20;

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

pub(super) fn gather(
    file: Option<&Path>,
    variables: &Variables,
    overrides: &[String],
) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = Vec::new();
    let mounted = container::settings_file(variables);
    if let Some(path) = file.or(mounted.as_deref()) {
        let bytes = read(path).map_err(|cause| {
            let path = path.display();
            ConfigError::new(format!("can't read the settings file {path}: {cause}"))
        })?;
        let path = Arc::<Path>::from(path);
        let at = |line| Origin::File {
            path: path.clone(),
            line,
        };
        let properties = properties::parse(&bytes)
            .map_err(|bad| ConfigError::new(format!("{}: {}", at(bad.line), bad.cause)))?;
        for property in properties {
            let entry = Entry {
                written: property.written,
                ..Entry::new(&property.key, &property.value, at(property.line))
            };
            set(&mut entries, entry);
        }
    }
    for entry in variables.entries()? {
        set(&mut entries, entry);
    }
    for (number, text) in (1..).zip(overrides) {
        let pair = text
            .split_once('=')
            .filter(|(key, _)| !key.trim().is_empty());
        let (key, value) = pair.ok_or_else(|| {
            ConfigError::new(format!(
                "--override number {number} is not of the form key=value"
            ))
        })?;
        set(&mut entries, Entry::new(key, value, Origin::Override));
    }
    container::add_defaults(variables, &mut entries);
    Ok(entries)
}

pub(super) fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    (File::open(path)?.take(MAX_FILE_BYTES + 1)).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(io::Error::other("it is larger than 1 MiB"));
    }
    Ok(bytes)
}

fn set(entries: &mut Vec<Entry>, mut entry: Entry) {
    let earlier = entries
        .iter()
        .position(|earlier| earlier.key == entry.key)
        .map(|at| entries.remove(at));
    entry.replaces = earlier.and_then(|earlier| match (earlier.origin, &entry.origin) {
        (Origin::File { line, .. }, Origin::File { .. }) if earlier.value != entry.value => {
            Some(line)
        }
        _ => None,
    });
    entries.push(entry);
}
