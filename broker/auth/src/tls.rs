//! One listener's TLS configuration, kept in step with its files.
//!
//! Each handshake looks at the files first, at most once a second. If they can't be used, as when
//! only one of a pair has been replaced yet, the last good ones stay in force.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use penstock_config::{ConfigError, Store, TlsSettings};
use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::CertificateDer;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, Error, RootCertStore, ServerConfig, SupportedProtocolVersion};

use crate::any_name::AnyName;
use crate::principal::{Principal, anonymous, principal};
use crate::{stores, subject};

const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

pub struct Tls {
    pub(super) settings: TlsSettings,
    state: Mutex<State>,
}

/// The bytes of the key store and of the trust store.
type Files = Result<[Vec<u8>; 2], String>;

struct State {
    loaded: Arc<Loaded>,
    /// What the files held when they were last read, whether or not it could be used.
    seen: Files,
    seen_at: Instant,
}

struct Loaded {
    provider: Arc<CryptoProvider>,
    identity: Option<Arc<SingleCertAndKey>>,
    roots: Option<Arc<RootCertStore>>,
    /// `Some` whenever `identity` is.
    server: Option<Arc<ServerConfig>>,
}

impl Tls {
    pub(super) fn load(settings: TlsSettings) -> Result<Tls, ConfigError> {
        let seen = read(&settings);
        let state = Mutex::new(State {
            loaded: Arc::new(Loaded::new(&settings, &seen)?),
            seen,
            seen_at: Instant::now(),
        });
        Ok(Tls { settings, state })
    }

    /// The server's configuration. Only a listener that this node binds is sure to have one.
    pub fn server(&self) -> Arc<ServerConfig> {
        (self.current().server.clone()).expect("a bound listener's settings have a key")
    }

    /// Without a trust store, this trusts the machine's authorities.
    pub fn client(&self) -> Result<Arc<ClientConfig>, ConfigError> {
        let Loaded {
            provider,
            identity,
            roots,
            ..
        } = &*self.current();
        let roots = roots.clone().unwrap_or_else(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            Arc::new(roots)
        });
        let verifier = WebPkiServerVerifier::builder_with_provider(roots, provider.clone()).build();
        let verifier =
            verifier.map_err(|_| ConfigError::new("ssl.truststore.location is needed"))?;
        let builder = ClientConfig::builder_with_provider(provider.clone());
        let builder =
            (builder.with_protocol_versions(&versions(&self.settings))).map_err(no_suite)?;
        let builder = match self.settings.checks_names {
            true => builder.with_webpki_verifier(verifier),
            false => {
                (builder.dangerous()).with_custom_certificate_verifier(Arc::new(AnyName(verifier)))
            }
        };
        Ok(Arc::new(match identity {
            Some(identity) => builder.with_client_cert_resolver(identity.clone()),
            None => builder.with_no_client_auth(),
        }))
    }

    /// The principal of a verified certificate chain.
    pub fn principal(&self, chain: Option<&[CertificateDer<'_>]>) -> Result<Principal, String> {
        let Some([certificate, ..]) = chain else {
            return Ok(anonymous());
        };
        let subject = subject::of(certificate).ok_or("the certificate's subject is unreadable")?;
        match self.settings.user(&subject) {
            Some(user) => Ok(principal(&user)),
            None => Err(format!(
                "none of ssl.principal.mapping.rules matches {subject:.200?}"
            )),
        }
    }

    fn current(&self) -> Arc<Loaded> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if state.seen_at.elapsed() >= RELOAD_INTERVAL {
            let files = read(&self.settings);
            if files != state.seen {
                match Loaded::new(&self.settings, &files) {
                    Ok(loaded) => {
                        tracing::info!("new connections use the TLS files that have changed");
                        state.loaded = Arc::new(loaded);
                    }
                    Err(cause) => tracing::warn!("keeping the earlier TLS files: {cause}"),
                }
            }
            state.seen = files;
            state.seen_at = Instant::now();
        }
        state.loaded.clone()
    }
}

impl Loaded {
    fn new(settings: &TlsSettings, files: &Files) -> Result<Loaded, ConfigError> {
        let [keys, trusted] = files.as_ref().map_err(ConfigError::new)?;
        let provider = Arc::new(provider(&settings.ciphers));
        let identity = (settings.identity.as_ref()).map(|store| identity(store, keys, &provider));
        let roots = settings.trust.as_ref().map(|store| roots(store, trusted));
        let identity = identity.transpose()?;
        let roots = roots.transpose()?;

        let builder = ServerConfig::builder_with_provider(provider.clone());
        let builder = (builder.with_protocol_versions(&versions(settings))).map_err(no_suite)?;
        let builder = match roots.clone().filter(|_| settings.asks_for_certificate) {
            None => builder.with_no_client_auth(),
            Some(roots) => {
                let mut verifier =
                    WebPkiClientVerifier::builder_with_provider(roots, provider.clone());
                if !settings.needs_certificate {
                    verifier = verifier.allow_unauthenticated();
                }
                builder.with_client_cert_verifier(verifier.build().expect("there is a root"))
            }
        };
        let server = identity.clone().map(|identity| {
            let mut config = builder.with_cert_resolver(identity);
            // A resumed session would skip the check of a certificate that has expired since.
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Arc::new(config)
        });
        Ok(Loaded {
            provider,
            identity,
            roots,
            server,
        })
    }
}

fn read(settings: &TlsSettings) -> Files {
    let read = |store: &Option<Store>| {
        let bytes = store.as_ref().map_or(Ok(Vec::new()), stores::read);
        bytes.map_err(|cause| cause.to_string())
    };
    Ok([read(&settings.identity)?, read(&settings.trust)?])
}

fn identity(
    store: &Store,
    bytes: &[u8],
    provider: &CryptoProvider,
) -> Result<Arc<SingleCertAndKey>, ConfigError> {
    let contents = stores::parse(store, bytes, true)?;
    let key = contents.key.expect("a key store has a key");
    match CertifiedKey::from_der(contents.certificates, key, provider) {
        Ok(pair) => Ok(Arc::new(pair.into())),
        Err(Error::InconsistentKeys(_)) => Err(stores::refuse(
            store,
            "its key doesn't match its first certificate",
        )),
        Err(other) => Err(stores::refuse(store, other)),
    }
}

fn roots(store: &Store, bytes: &[u8]) -> Result<Arc<RootCertStore>, ConfigError> {
    let mut roots = RootCertStore::empty();
    for certificate in stores::parse(store, bytes, false)?.certificates {
        (roots.add(certificate)).map_err(|cause| stores::refuse(store, cause))?;
    }
    Ok(Arc::new(roots))
}

fn provider(ciphers: &[String]) -> CryptoProvider {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but builds in seconds"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.cipher_suites.retain(|suite| {
        let name = suite.suite().as_str().unwrap_or_default();
        ciphers.is_empty() || ciphers.contains(&name.replace("TLS13_", "TLS_"))
    });
    // AES-128 is the cheapest where the processor has instructions for it.
    let is_aes_128 = |name: &str| name.contains("AES_128");
    (provider.cipher_suites).sort_by_key(|suite| !suite.suite().as_str().is_some_and(is_aes_128));
    provider
}

fn versions(settings: &TlsSettings) -> Vec<&'static SupportedProtocolVersion> {
    let is_enabled = |name: &str| {
        settings
            .versions
            .iter()
            .any(|it| it.eq_ignore_ascii_case(name))
    };
    let all = [("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)].into_iter();
    all.filter(|it| is_enabled(it.0)).map(|it| it.1).collect()
}

fn no_suite(_: Error) -> ConfigError {
    ConfigError::new(
        "ssl.enabled.protocols and ssl.cipher.suites leave no suite of TLSv1.2 or TLSv1.3 with \
         ECDHE, and AES-GCM or ChaCha20",
    )
}
