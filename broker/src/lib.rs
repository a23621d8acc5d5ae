//! The Penstock server.

mod data_dir;
mod metadata;

mod config;

pub use config::{Config, ConfigError};
