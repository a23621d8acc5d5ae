//! Reads keys and certificates from PEM or PKCS12, whichever the bytes are.

use std::fs::File;
use std::io::Read;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12ImportPolicy};
use penstock_config::{ConfigError, Source, Store};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

const MAX_BYTES: u64 = 16 << 20;
const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const BEGIN: &str = "-----BEGIN ";

#[derive(Default)]
pub(super) struct Contents {
    pub key: Option<PrivateKeyDer<'static>>,
    /// In a key store, the key's own certificate comes first.
    pub certificates: Vec<CertificateDer<'static>>,
}

pub(super) fn refuse(store: &Store, cause: impl std::fmt::Display) -> ConfigError {
    ConfigError::new(format!("can't use {}: {cause}", store.name))
}

pub(super) fn read(store: &Store) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    match &store.source {
        Source::Text(text) => bytes.extend(text.0.bytes()),
        Source::File(path) => {
            let read = File::open(path).and_then(|it| it.take(MAX_BYTES).read_to_end(&mut bytes));
            read.map_err(|cause| refuse(store, cause))?;
        }
    }
    Ok(bytes)
}

/// `wants_key` is true for a key store, which must hold a private key, and false for a trust store.
pub(super) fn parse(store: &Store, bytes: &[u8], wants_key: bool) -> Result<Contents, ConfigError> {
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let name = &store.name;
    let contents = if bytes.starts_with(&JKS_MAGIC) {
        Err(format!(
            "it is a JKS store. Convert it with:\n    keytool -importkeystore -srckeystore {name} \
             -destkeystore {name}.p12 -deststoretype PKCS12"
        ))
    } else if text.contains(BEGIN) {
        pem(&text, wants_key.then_some(&store.key_password.0))
    } else {
        pkcs12(bytes, &store.password.0, wants_key)
    };
    match contents.map_err(|cause| refuse(store, cause))? {
        Contents { key: None, .. } if wants_key => Err(refuse(store, "it holds no private key")),
        found if found.certificates.is_empty() => Err(refuse(store, "it holds no certificate")),
        found => Ok(found),
    }
}

/// Takes PEM that has lost its line breaks too, as it does in a properties file. Keys are passed
/// over unless there is a password for them, which may be empty.
fn pem(text: &str, key_password: Option<&String>) -> Result<Contents, String> {
    let mut contents = Contents::default();
    for section in text.split(BEGIN).skip(1) {
        let [label, body, _] = section.splitn(3, "-----").collect::<Vec<_>>()[..] else {
            return Err("a PEM section has no end".into());
        };
        let der = || {
            let decoded = BASE64.decode(String::from_iter(body.split_whitespace()));
            decoded.map_err(|_| {
                "a PEM section is not plain base64; for an old encrypted key, \
                                 use openssl pkcs8 -topk8"
            })
        };
        match (label, key_password) {
            ("CERTIFICATE", _) => contents.certificates.push(der()?.into()),
            ("ENCRYPTED PRIVATE KEY", Some(password)) => {
                let der = der()?;
                let sealed = pkcs8::EncryptedPrivateKeyInfoRef::try_from(&der[..]);
                let opened = sealed.and_then(|sealed| sealed.decrypt(password));
                let opened = opened.map_err(|_| "ssl.key.password doesn't open its key")?;
                contents.key = Some(opened.as_bytes().to_vec().try_into()?);
            }
            (label, Some(_)) if label.ends_with("PRIVATE KEY") => {
                contents.key = Some(der()?.try_into()?);
            }
            _ => {}
        }
    }
    Ok(contents)
}

fn pkcs12(bytes: &[u8], password: &str, wants_key: bool) -> Result<Contents, String> {
    let policy = match wants_key {
        true => Pkcs12ImportPolicy::Strict,
        false => Pkcs12ImportPolicy::Raw,
    };
    let store = KeyStore::from_pkcs12(bytes, password, policy).map_err(|cause| {
        format!("it is not PEM, nor PKCS12 that the store's password opens ({cause})")
    })?;
    let mut contents = Contents::default();
    for (_, entry) in store.entries() {
        let certificates = match entry {
            KeyStoreEntry::PrivateKeyChain(chain) if wants_key => {
                let key = chain.key().as_der().to_vec().try_into()?;
                if contents.key.replace(key).is_some() {
                    return Err("it holds more than one private key".into());
                }
                chain.certs()
            }
            KeyStoreEntry::Certificate(one) if !wants_key => std::slice::from_ref(one),
            _ => &[],
        };
        (contents.certificates).extend(certificates.iter().map(|it| it.as_der().to_vec().into()));
    }
    Ok(contents)
}
