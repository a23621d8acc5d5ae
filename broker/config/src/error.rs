//! The error that refuses a configuration, and how messages point at a setting.
//!
//! A value reaches a message only through [`quote`], and only for keys that hold no secret.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

/// Why settings were refused. Its text names the place, the key and what is allowed.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct ConfigError {
    message: String,
}

impl ConfigError {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
        }
    }
}

/// Where a setting was written.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    File { path: Arc<Path>, line: usize },
    Variable(String),
    Override,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::File { path, line } => write!(f, "{}:{line}", path.display()),
            Origin::Variable(name) => f.write_str(name),
            Origin::Override => f.write_str("--override"),
        }
    }
}

/// A value as a message may show it: short, on one line, and cut at the first `=`, since a
/// stray backslash pulls the next line into a value and that line may hold a password.
pub(super) fn quote(value: &str) -> String {
    let shown: String = value.chars().take_while(|&c| c != '=').take(80).collect();
    let more = if shown.len() < value.len() { "..." } else { "" };
    format!("'{}{more}'", shown.replace(char::is_control, "?"))
}
