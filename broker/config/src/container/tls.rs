//! The key stores that Kafka's images find from variables and fixed folders.

use std::path::Path;

use super::variables::{Variables, read_secret, refuse_unused};
use crate::entry::{Entry, has, scoped, supply};
use crate::error::{ConfigError, Origin};
use crate::foreign::Layer;
use crate::listeners::Listeners;
use crate::security::uses;

/// Where Apache's and Confluent's images look for the files that these variables name.
const SECRETS: &str = "/etc/kafka/secrets";
const STORES: [[&str; 2]; 2] = [
    ["KAFKA_SSL_KEYSTORE_FILENAME", "ssl.keystore.location"],
    ["KAFKA_SSL_TRUSTSTORE_FILENAME", "ssl.truststore.location"],
];
const PASSWORD_FILES: [[&str; 2]; 3] = [
    ["KAFKA_SSL_KEY_CREDENTIALS", "ssl.key.password"],
    ["KAFKA_SSL_KEYSTORE_CREDENTIALS", "ssl.keystore.password"],
    [
        "KAFKA_SSL_TRUSTSTORE_CREDENTIALS",
        "ssl.truststore.password",
    ],
];

const BITNAMI_FOLDERS: [&str; 2] = [
    "/bitnami/kafka/config/certs",
    "/opt/bitnami/kafka/config/certs",
];
const TYPE: &str = "KAFKA_TLS_TYPE";
const PASSWORD: &str = "KAFKA_CERTIFICATE_PASSWORD";
const TRUSTSTORE: &str = "KAFKA_TLS_TRUSTSTORE_FILE";
const CLIENT_AUTH: &str = "KAFKA_TLS_CLIENT_AUTH";

pub(super) fn is_variable(name: &str) -> bool {
    let mut pairs = STORES.iter().chain(&PASSWORD_FILES);
    pairs.any(|[variable, _]| *variable == name) || is_bitnamis(name)
}

fn is_bitnamis(name: &str) -> bool {
    [TYPE, TRUSTSTORE].contains(&name)
        || name.strip_suffix("_FILE").unwrap_or(name) == PASSWORD
        || (name.starts_with("KAFKA_TLS_") && name.ends_with("_CLIENT_AUTH"))
}

pub(super) fn add(
    variables: &Variables,
    entries: &mut Vec<Entry>,
    listeners: &Listeners,
) -> Result<(), ConfigError> {
    if !listeners.protocols.values().any(|it| uses(it, Layer::Tls)) {
        return refuse_unused(variables, is_variable, "TLS");
    }
    for [name, key] in STORES {
        if let Some(file) = variables.get(name) {
            let path = Path::new(SECRETS).join(file);
            supply(entries, entry(key, &path.to_string_lossy(), name));
        }
    }
    for [name, key] in PASSWORD_FILES {
        if let Some(file) = variables.get(name) {
            supply(
                entries,
                read_secret(key, &Path::new(SECRETS).join(file), name)?,
            );
        }
    }
    if variables.is_bitnami() || variables.0.keys().any(|name| is_bitnamis(name)) {
        add_bitnami_stores(variables, entries, &BITNAMI_FOLDERS.map(Path::new))?;
        add_bitnami_client_auth(variables, entries, listeners);
    }
    Ok(())
}

fn add_bitnami_stores(
    variables: &Variables,
    entries: &mut Vec<Entry>,
    folders: &[&Path],
) -> Result<(), ConfigError> {
    let find = |file: &str| {
        let mut paths = folders.iter().map(|folder| folder.join(file));
        paths.find(|path| path.exists())
    };
    let is_pem = (variables.get(TYPE)).is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
    let (extension, password_keys) = match is_pem {
        true => ("pem", &PASSWORD_FILES[..1]),
        false => ("jks", &PASSWORD_FILES[..]),
    };
    if !has(entries, "ssl.keystore.location")
        && !has(entries, "ssl.keystore.key")
        && let Some(store) = find(&format!("kafka.keystore.{extension}"))
    {
        entries.extend(match find("kafka.keystore.key").filter(|_| is_pem) {
            Some(key) => vec![
                read_secret("ssl.keystore.key", &key, TYPE)?,
                read_secret("ssl.keystore.certificate.chain", &store, TYPE)?,
            ],
            None => vec![entry(
                "ssl.keystore.location",
                &store.to_string_lossy(),
                TYPE,
            )],
        });
    }
    let trust = variables.get(TRUSTSTORE).map(Into::into);
    if !has(entries, "ssl.truststore.certificates")
        && let Some(store) = trust.or_else(|| find(&format!("kafka.truststore.{extension}")))
    {
        let path = store.to_string_lossy();
        supply(entries, entry("ssl.truststore.location", &path, TRUSTSTORE));
    }
    if let Some(password) = variables.secret(PASSWORD)? {
        for [_, key] in password_keys {
            let key = (*key).to_owned();
            supply(
                entries,
                Entry {
                    key,
                    ..password.clone()
                },
            );
        }
    }
    Ok(())
}

/// Bitnami's image has clients of an SSL listener show a certificate, unless it is told otherwise.
fn add_bitnami_client_auth(variables: &Variables, entries: &mut Vec<Entry>, listeners: &Listeners) {
    for (listener, protocol) in &listeners.protocols {
        let key = scoped(listener, "ssl.client.auth");
        let own = format!("KAFKA_TLS_{listener}_CLIENT_AUTH");
        if let Some(value) = variables.get(&own) {
            supply(entries, entry(&key, value, &own));
        } else if *protocol == "SSL" && !has(entries, "ssl.client.auth") {
            let value = variables.get(CLIENT_AUTH).unwrap_or("required");
            supply(entries, entry(&key, value, CLIENT_AUTH));
        }
    }
}

fn entry(key: &str, value: &str, variable: &str) -> Entry {
    Entry::new(key, value, Origin::Variable(variable.to_owned()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bitnamis_stores_are_found_by_their_names() {
        let folder = tempfile::tempdir().unwrap();
        for file in [
            "keystore.pem",
            "keystore.key",
            "truststore.pem",
            "keystore.jks",
        ] {
            std::fs::write(folder.path().join(format!("kafka.{file}")), file).unwrap();
        }
        let found = |kind: &str| {
            let given = [(TYPE, kind), (PASSWORD, "pw")];
            let variables = Variables::new(given.map(|(name, it)| (name.into(), it.into())));
            let mut entries = Vec::new();
            add_bitnami_stores(&variables, &mut entries, &[folder.path()]).unwrap();
            let lines = entries.iter().map(|it| format!("{}={}", it.key, it.value));
            let text = Vec::from_iter(lines).join(" ");
            text.replace(folder.path().to_str().unwrap(), "")
        };
        assert_eq!(
            found("PEM"),
            "ssl.keystore.key=keystore.key ssl.keystore.certificate.chain=keystore.pem \
             ssl.truststore.location=/kafka.truststore.pem ssl.key.password=pw"
        );
        assert_eq!(
            found("JKS"),
            "ssl.keystore.location=/kafka.keystore.jks ssl.key.password=pw \
             ssl.keystore.password=pw ssl.truststore.password=pw"
        );
    }
}
