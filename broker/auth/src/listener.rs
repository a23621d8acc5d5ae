//! One listener's TLS and SASL.

use penstock_client::Connector;
use penstock_config::{ConfigError, SaslSettings};

use crate::tls::Tls;

/// How one listener encrypts and authenticates its connections.
#[derive(Default)]
pub struct ListenerSecurity {
    pub tls: Option<Tls>,
    pub sasl: Option<SaslSettings>,
    /// Seeds the made-up SCRAM salts until the cluster's metadata has a seed.
    pub(super) seed: String,
}

impl ListenerSecurity {
    /// Whether every connection must authenticate, by SASL or with a certificate.
    pub fn authenticates(&self) -> bool {
        self.sasl.is_some() || (self.tls.as_ref()).is_some_and(|tls| tls.settings.needs_certificate)
    }

    /// How this node calls a peer's listener of the same name. It may read files.
    pub fn connector(&self) -> Result<Connector, ConfigError> {
        let mut connector = Connector::default();
        if let Some(tls) = &self.tls {
            connector = connector.with_tls(tls.client()?);
        }
        Ok(
            match self.sasl.as_ref().and_then(|sasl| sasl.login.clone()) {
                Some(login) => connector.with_login(login),
                None => connector,
            },
        )
    }
}
