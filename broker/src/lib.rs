//! The Penstock server.

mod controller;
mod data_dir;
mod metadata;

mod config;

pub use config::{Config, ConfigError};
