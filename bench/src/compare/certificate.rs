//! A new self-signed certificate for 127.0.0.1, which brokers serve and the load trusts.

use std::io::{self, Write};
use std::sync::Arc;

use penstock_client::Connector;
use rustls::{ClientConfig, RootCertStore};
use tempfile::NamedTempFile;

use crate::error::{During, Error};

pub(super) struct Certificate {
    /// The key and the certificate as PEM, which only this user may read.
    file: NamedTempFile,
    pub(super) connector: Connector,
}

impl Certificate {
    pub(super) fn generate() -> Result<Certificate, Error> {
        let generate = || -> io::Result<Certificate> {
            let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]);
            let made = made.map_err(io::Error::other)?;
            let mut file = NamedTempFile::with_suffix(".pem")?;
            write!(
                file,
                "{}{}",
                made.signing_key.serialize_pem(),
                made.cert.pem()
            )?;
            let mut roots = RootCertStore::empty();
            (roots.add(made.cert.der().clone())).map_err(io::Error::other)?;
            #[allow(
                deprecated,
                reason = "the broker has this provider, and no other is built"
            )]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let config = ClientConfig::builder_with_provider(provider)
                .with_protocol_versions(&[&rustls::version::TLS13])
                .map_err(io::Error::other)?
                .with_root_certificates(roots)
                .with_no_client_auth();
            let connector = Connector::default().with_tls(Arc::new(config));
            Ok(Certificate { file, connector })
        };
        generate().during("make a certificate")
    }

    /// What has either broker serve it, with one cipher.
    pub(super) fn broker_settings(&self) -> [(String, String); 5] {
        let path = &*self.file.path().to_string_lossy();
        [
            ("ssl.keystore.type", "PEM"),
            ("ssl.keystore.location", path),
            ("ssl.truststore.type", "PEM"),
            ("ssl.truststore.location", path),
            ("ssl.cipher.suites", "TLS_AES_128_GCM_SHA256"),
        ]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
    }
}
