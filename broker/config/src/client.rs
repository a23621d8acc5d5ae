//! The security settings in a Java client's `client.properties`. Its other keys are passed over.

use std::path::Path;

use penstock_protocol::sasl::{Login, Mechanism};

use super::catalog::{self, PROTOCOLS, SASL_JAAS};
use super::container::variables::Variables;
use super::error::ConfigError;
use super::foreign::{self, Layer, Verdict};
use super::jaas::Jaas;
use super::security::uses;
use super::tls::TlsSettings;
use super::values::Values;
use super::{placeholder, sources};

pub struct ClientSettings {
    pub tls: Option<TlsSettings>,
    pub login: Option<Login>,
}

impl ClientSettings {
    pub fn load(file: &Path) -> Result<ClientSettings, ConfigError> {
        let entries = sources::gather(Some(file), &Variables::default(), &[])?;
        let refuse = |text: &str| ConfigError::new(format!("{}: {text}", file.display()));
        let word = |key| {
            let entry = entries.iter().find(|entry| entry.key == key)?;
            Some(entry.value.split('#').next()?.trim().to_uppercase())
        };
        let protocol = word("security.protocol").unwrap_or("PLAINTEXT".into());
        if !PROTOCOLS.contains(&protocol.as_str()) {
            return Err(refuse(&format!(
                "security.protocol must be {}",
                PROTOCOLS.join(" or ")
            )));
        }

        let mut values = Values::default();
        for entry in &entries {
            let key = entry.key.as_str();
            let origin = &entry.origin;
            let verdict = match (foreign::layer(key), catalog::by_broker_key(key)) {
                (None, _) => continue,
                (Some(layer), _) if !uses(&protocol, layer) => Verdict::Stop(format!(
                    "{key} is set, but security.protocol is {protocol}, which doesn't use it"
                )),
                _ if key == "sasl.mechanism" => continue,
                (_, Some((setting, name))) => (placeholder::check(entry))
                    .and_then(|()| values.insert(setting, name, entry))
                    .map_or_else(Verdict::Stop, |_| Verdict::Accept),
                (_, None) => foreign::judge_security(key, &entry.value),
            };
            if let Verdict::Stop(text) = verdict {
                return Err(ConfigError::new(format!("{origin}: {text}")));
            }
        }

        let login = uses(&protocol, Layer::Sasl).then(|| {
            let mechanism = word("sasl.mechanism").and_then(|name| Mechanism::named(&name));
            let mechanism = mechanism.ok_or_else(|| {
                refuse("sasl.mechanism must be PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512")
            })?;
            let login = Jaas::parse(&values.text(SASL_JAAS)).and_then(|jaas| {
                jaas.login(mechanism)
                    .ok_or("needs a username and a password")
            });
            login.map_err(|text| values.refuse(SASL_JAAS, text))
        });
        let tls = uses(&protocol, Layer::Tls).then(|| TlsSettings::of(&values));
        Ok(ClientSettings {
            tls: tls.transpose()?,
            login: login.transpose()?,
        })
    }
}
