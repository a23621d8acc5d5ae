//! Settings as an operator or a client gives them, and what comes out.

mod container;
mod files;
mod kafka;
mod keys;
mod listeners;
mod placeholders;
mod quorum;
mod security;
mod topics;

use super::{Config, ConfigError};

fn load_bytes(bytes: &[u8]) -> Result<Config, ConfigError> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("server.properties");
    std::fs::write(&path, bytes).unwrap();
    Config::load(Some(&path), [], &[])
}

#[track_caller]
fn load(text: &str) -> Config {
    load_bytes(text.as_bytes()).unwrap()
}

#[track_caller]
fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "no {part:?} in {message:?}");
    }
}

#[track_caller]
fn assert_refused(text: &str, parts: &[&str]) {
    let Err(error) = load_bytes(text.as_bytes()) else {
        panic!("accepted {text:?}")
    };
    assert_mentions(&error.to_string(), parts);
}

#[track_caller]
fn assert_one_warning(text: &str, parts: &[&str]) {
    let config = load(text);
    let [warning] = config.warnings() else {
        panic!("{text:?} gave {:?}", config.warnings())
    };
    assert_mentions(warning, parts);
}
