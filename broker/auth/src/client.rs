//! Connects a command-line tool with the settings of a Java client.

use std::path::Path;

use penstock_client::Connector;
use penstock_config::{ClientSettings, ConfigError};

use crate::tls::Tls;

/// A connector with the TLS and SASL settings of a Java client's `client.properties`.
///
/// # Errors
///
/// When the file or a store that it names can't be used, or it asks for what isn't supported.
pub fn load_connector(file: &Path) -> Result<Connector, ConfigError> {
    let ClientSettings { tls, login } = ClientSettings::load(file)?;
    let mut connector = Connector::default();
    if let Some(settings) = tls {
        connector = connector.with_tls(Tls::load(settings)?.client()?);
    }
    Ok(login.into_iter().fold(connector, Connector::with_login))
}
