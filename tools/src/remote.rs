//! The options that say how to reach a running cluster.

use std::path::{Path, PathBuf};
use std::time::Duration;

use penstock_client::{Connector, Router};

use crate::error::{Error, Result};

/// How long a report waits for a figure that it can do without.
pub const BRIEFLY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "connection")]
pub struct Options {
    /// Brokers of the cluster, separated by commas
    #[arg(
        long,
        short,
        global = true,
        alias = "bootstrap-server",
        help_heading = "Connection"
    )]
    #[arg(value_name = "HOST:PORT", default_value = "127.0.0.1:9092")]
    #[arg(value_delimiter = ',', value_parser = host_and_port)]
    bootstrap: Vec<String>,
    /// A client.properties file with TLS and SASL settings
    #[arg(long, global = true, help_heading = "Connection", value_name = "FILE")]
    command_config: Option<PathBuf>,
    /// How long to keep trying while a broker is down or a leader moves
    #[arg(long, global = true, help_heading = "Connection")]
    #[arg(value_name = "TIME", default_value = "30s", value_parser = timeout)]
    timeout: Duration,
}

fn host_and_port(text: &str) -> std::result::Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().to_owned())
        }
        _ => Err("expected HOST:PORT"),
    }
}

fn timeout(text: &str) -> std::result::Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(24 * 3600);
    let timeout = humantime::parse_duration(text).ok();
    (timeout.filter(|timeout| allowed.contains(timeout))).ok_or("expected a time from 1s to 24h")
}

/// With the settings of `--command-config`, if there are any.
pub fn connector(config: Option<&Path>) -> Result<Connector> {
    let loaded = config.map(penstock_auth::load_connector).transpose();
    Ok(loaded.map_err(Error::new)?.unwrap_or_default())
}

impl Options {
    /// Tries each bootstrap broker once, so that a wrong address fails at once.
    pub fn connect(&self) -> Result<Router> {
        // Short enough to leave time for other brokers when one is silent.
        let request_timeout = (self.timeout / 3).clamp(BRIEFLY, Duration::from_secs(10));
        let connector = connector(self.command_config.as_deref())?.with_timeout(request_timeout);
        let mut router =
            Router::new(&self.bootstrap.join(","), connector).with_timeout(self.timeout);
        (router.connect()).map_err(|cause| cause.context("no broker in --bootstrap answers"))?;
        Ok(router)
    }

    /// What a suggested command needs to reach the same cluster.
    pub fn flag(&self) -> String {
        let config = self
            .command_config
            .as_ref()
            .map(|it| format!(" --command-config {}", it.display()));
        format!(
            "--bootstrap {}{}",
            self.bootstrap.join(","),
            config.unwrap_or_default()
        )
    }
}
