//! Gathers keys and values from the file, the environment and the command line.
//!
//! Each key comes out once, with the value that was written last in that order. A container's
//! defaults fill in what none of them gives.

use std::path::Path;
use std::sync::Arc;

use super::container::defaults;
use super::container::variables::Variables;
use super::entry::Entry;
use super::error::{ConfigError, Origin};
use super::file::read_limited;
use super::properties;

pub(super) fn gather(
    file: Option<&Path>,
    variables: &Variables,
    overrides: &[String],
) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = Vec::new();
    let mounted = defaults::settings_file(variables);
    if let Some(path) = file.or(mounted.as_deref()) {
        let bytes = read_limited(path).map_err(|cause| {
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
    variables.check_decoded()?;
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
    defaults::add_defaults(variables, &mut entries);
    Ok(entries)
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
