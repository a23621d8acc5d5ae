//! Gathers keys and values from the file, the environment and the command line.
//!
//! Each key comes out once, with the value that was written last in that order.

use std::{fs::File, io::Read, path::Path, sync::Arc};

use super::{
    error::{ConfigError, Origin},
    properties,
};

const MAX_FILE_BYTES: u64 = 1 << 20;

/// A key and its value, neither of them checked yet.
pub(super) struct Entry {
    pub key: String,
    pub value: String,
    pub origin: Origin,
    /// The line of the same file whose different value this one replaces.
    pub replaces: Option<usize>,
}

pub(super) fn gather(
    file: Option<&Path>,
    env: impl IntoIterator<Item = (String, String)>,
    overrides: &[String],
) -> Result<Vec<Entry>, ConfigError> {
    let mut entries = Vec::new();
    if let Some(path) = file {
        let path = Arc::<Path>::from(path);
        let at = |line| Origin::File {
            path: path.clone(),
            line,
        };
        let properties = properties::parse(&read(&path)?)
            .map_err(|bad| ConfigError::new(format!("{}: {}", at(bad.line), bad.cause)))?;
        for property in properties {
            set(
                &mut entries,
                &property.key,
                &property.value,
                at(property.line),
            );
        }
    }
    for (name, value) in env {
        if let Some(key) = variable_key(&name, &value) {
            set(&mut entries, &key, &value, Origin::Variable(name));
        }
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
        set(&mut entries, key, value, Origin::Override);
    }
    Ok(entries)
}

fn read(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let failed = |cause: String| {
        ConfigError::new(format!(
            "can't read the settings file {}: {cause}",
            path.display()
        ))
    };
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|cause| failed(cause.to_string()))?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(failed("it is larger than 1 MiB".to_owned()));
    }
    Ok(bytes)
}

fn set(entries: &mut Vec<Entry>, key: &str, value: &str, origin: Origin) {
    let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
    let earlier = entries
        .iter()
        .position(|entry| entry.key == key)
        .map(|at| entries.remove(at));
    let replaces = earlier.and_then(|earlier| match (earlier.origin, &origin) {
        (Origin::File { line, .. }, Origin::File { .. }) if earlier.value != value => Some(line),
        _ => None,
    });
    entries.push(Entry {
        key,
        value,
        origin,
        replaces,
    });
}

/// The key that a variable sets, spelled as in Kafka's container image.
fn variable_key(name: &str, value: &str) -> Option<String> {
    let rest = name.strip_prefix("PENSTOCK_")?;
    // Kubernetes describes each service whose name starts with "penstock" in such variables.
    let describes_service = value.starts_with("tcp://")
        || ["_SERVICE_HOST", "_SERVICE_PORT", "_TCP_"]
            .iter()
            .any(|part| name.contains(part));
    if rest.starts_with("TEST_") || describes_service {
        return None;
    }
    Some(
        rest.to_lowercase()
            .replace('_', ".")
            .replace("...", "-")
            .replace("..", "_"),
    )
}
