//! A certificate authority of the test's own.

use std::path::PathBuf;

use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use penstock_client::Connector;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
};
use tempfile::TempDir;

use super::file;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    pub folder: TempDir,
}

pub struct Identity {
    pub key: KeyPair,
    pub certificate: rcgen::Certificate,
}

/// For 127.0.0.1, with the subject `CN=<name>,O=Test`.
pub fn subject(name: &str) -> CertificateParams {
    let mut subject = CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
    subject.distinguished_name = DistinguishedName::new();
    subject
        .distinguished_name
        .push(DnType::OrganizationName, "Test");
    subject.distinguished_name.push(DnType::CommonName, name);
    subject
}

impl Authority {
    pub fn new() -> Authority {
        let mut own = subject("Authority");
        own.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Authority {
            issuer: CertifiedIssuer::self_signed(own, KeyPair::generate().unwrap()).unwrap(),
            folder: TempDir::new().unwrap(),
        }
    }

    pub fn sign(&self, subject: CertificateParams) -> Identity {
        let key = KeyPair::generate().unwrap();
        let certificate = subject.signed_by(&key, &self.issuer).unwrap();
        Identity { key, certificate }
    }

    pub fn file(&self, contents: impl AsRef<[u8]>) -> PathBuf {
        file(&self.folder, contents)
    }

    pub fn trust(&self) -> String {
        format!(
            "ssl.truststore.location={}",
            self.file(self.issuer.pem()).display()
        )
    }

    pub fn keystore(&self, contents: impl AsRef<[u8]>) -> String {
        format!("ssl.keystore.location={}", self.file(contents).display())
    }

    /// The setting for a new PEM key store.
    pub fn issue(&self, name: &str) -> String {
        self.keystore(self.sign(subject(name)).pem())
    }

    /// A client that trusts this authority.
    pub fn connector(&self, lines: &[&str]) -> Connector {
        let text = format!(
            "security.protocol=SSL\n{}\n{}",
            self.trust(),
            lines.join("\n")
        );
        penstock_auth::load_connector(&self.file(text)).unwrap()
    }
}

impl Identity {
    pub fn pem(&self) -> String {
        self.key.serialize_pem() + &self.certificate.pem()
    }

    pub fn pkcs12(&self, password: &str) -> Vec<u8> {
        let key = PrivateKey::from_der(&self.key.serialize_der()).unwrap();
        let certificate = Certificate::from_der(self.certificate.der()).unwrap();
        let (mut store, chain) = (
            KeyStore::new(),
            PrivateKeyChain::new(vec![1], key, [certificate]),
        );
        store.add_entry("own", KeyStoreEntry::PrivateKeyChain(chain));
        store.writer(password).write().unwrap()
    }
}
