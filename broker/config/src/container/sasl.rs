//! The logins that Kafka's images take from a JAAS file, or from Bitnami's variables.

use std::path::Path;

use super::jaas_file::JaasFile;
use super::variables::{Variables, read_text, refuse_unused};
use crate::entry::{Entry, has, scoped, supply};
use crate::error::{ConfigError, Origin};
use crate::foreign::Layer;
use crate::listeners::Listeners;
use crate::placeholder;
use crate::security::uses;

const JAAS: &str = "sasl.jaas.config";
const JAAS_OPTION: &str = "-Djava.security.auth.login.config=";
const BITNAMI_JAAS_FILES: [&str; 2] = [
    "/bitnami/kafka/config/kafka_jaas.conf",
    "/opt/bitnami/kafka/config/kafka_jaas.conf",
];

/// Bitnami's variables for one kind of caller.
struct Account {
    users: &'static str,
    passwords: &'static str,
    default_user: &'static str,
}

const CLIENTS: Account = Account {
    users: "KAFKA_CLIENT_USERS",
    passwords: "KAFKA_CLIENT_PASSWORDS",
    default_user: "user",
};
const BROKERS: Account = Account {
    users: "KAFKA_INTER_BROKER_USER",
    passwords: "KAFKA_INTER_BROKER_PASSWORD",
    default_user: "user",
};
const CONTROLLERS: Account = Account {
    users: "KAFKA_CONTROLLER_USER",
    passwords: "KAFKA_CONTROLLER_PASSWORD",
    default_user: "controller_user",
};

struct User {
    name: String,
    password: String,
}

pub(super) fn is_variable(name: &str) -> bool {
    let name = name.strip_suffix("_FILE").unwrap_or(name);
    let is_of = |account: &Account| [account.users, account.passwords].contains(&name);
    [CLIENTS, BROKERS, CONTROLLERS].iter().any(is_of)
}

pub(super) fn add(
    variables: &Variables,
    entries: &mut Vec<Entry>,
    listeners: &Listeners,
) -> Result<(), ConfigError> {
    let secured = (listeners.protocols.iter()).filter(|(_, protocol)| uses(protocol, Layer::Sasl));
    let secured = Vec::from_iter(secured.map(|(name, _)| name));
    if secured.is_empty() {
        return refuse_unused(variables, is_variable, "SASL");
    }
    let is_bitnami = variables.is_bitnami() || variables.0.keys().any(|name| is_variable(name));
    if is_bitnami {
        let name = "KAFKA_CFG_SASL_ENABLED_MECHANISMS".to_owned();
        let key = "sasl.enabled.mechanisms";
        let all = "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
        supply(entries, Entry::new(key, all, Origin::Variable(name)));
    }
    for listener in secured {
        if has(entries, JAAS) || has(entries, &scoped(listener, JAAS)) {
            continue;
        }
        let prefix = scoped(listener, "");
        let is_own = |entry: &Entry| entry.key.starts_with(&prefix) && entry.key.ends_with(JAAS);
        let has_own = entries.iter().any(is_own);
        let found = match jaas_path(variables) {
            // Confluent's image demands the option even where settings give every login.
            Some(path) if has_own && !Path::new(path).exists() => Vec::new(),
            Some(path) => from_file(path, listener)?,
            None if is_bitnami => from_accounts(variables, listener, listeners, has_own)?,
            None => Vec::new(),
        };
        found.into_iter().for_each(|entry| supply(entries, entry));
    }
    Ok(())
}

fn jaas_path(variables: &Variables) -> Option<&str> {
    let options = variables.get("KAFKA_OPTS").unwrap_or_default();
    let mut words = options.split_whitespace().rev();
    let named = words.find_map(|word| word.trim_matches(['"', '\'']).strip_prefix(JAAS_OPTION));
    let mut mounted = BITNAMI_JAAS_FILES.into_iter();
    named.or_else(|| mounted.find(|path| variables.is_bitnami() && Path::new(path).exists()))
}

fn from_file(path: &str, listener: &str) -> Result<Vec<Entry>, ConfigError> {
    let text = read_text(path.as_ref(), "KAFKA_OPTS")?;
    let file = JaasFile::parse(&text);
    let file = file.map_err(|cause| ConfigError::new(format!("{path}: {cause}")))?;
    let own = format!("{}.KafkaServer", listener.to_lowercase());
    let modules = file.section(&own).or_else(|| file.section("KafkaServer"));
    let modules = modules.unwrap_or_default();
    let mut entries = Vec::new();
    for module in modules {
        let prefixes: &[&str] = match module.class.ends_with("PlainLoginModule") {
            _ if modules.len() == 1 => &[""],
            true => &["plain."],
            false => &["scram-sha-256.", "scram-sha-512."],
        };
        let origin = Origin::File {
            path: Path::new(path).into(),
            line: module.line,
        };
        entries.extend(prefixes.iter().map(|prefix| {
            let key = scoped(listener, &format!("{prefix}{JAAS}"));
            Entry::new(&key, &module.text, origin.clone())
        }));
    }
    Ok(entries)
}

fn from_accounts(
    variables: &Variables,
    listener: &str,
    listeners: &Listeners,
    is_optional: bool,
) -> Result<Vec<Entry>, ConfigError> {
    let is_for_clients = listeners.clients.iter().any(|it| it.name == listener);
    let own = match is_for_clients {
        true => (listener == listeners.inter_broker).then_some(&BROKERS),
        false => Some(&CONTROLLERS),
    };
    let mut options = Vec::new();
    let mut accepted = Vec::new();
    if let Some(account) = own {
        accepted = account.users(variables, &[])?;
        for User { name, password } in &accepted {
            options.push(format!(
                "username={} password={}",
                quoted(name),
                quoted(password)
            ));
        }
    }
    let lacks_login = own.is_some() && accepted.is_empty();
    if is_for_clients {
        accepted.extend(CLIENTS.users(variables, &[',', ';', ' '])?);
    }
    let needed = own.unwrap_or(&CLIENTS).passwords;
    if accepted.is_empty() && is_optional {
        return Ok(Vec::new());
    } else if !is_optional && (lacks_login || accepted.is_empty()) {
        return Err(ConfigError::new(format!(
            "{needed} is needed, since {listener} uses SASL, and there is no default password"
        )));
    }
    for User { name, password } in &accepted {
        options.push(format!(
            "{}={}",
            quoted(&format!("user_{name}")),
            quoted(password)
        ));
    }
    let text = format!("PlainLoginModule required {};", options.join(" "));
    let origin = Origin::Variable(needed.to_owned());
    Ok(vec![Entry {
        written: String::new(),
        ..Entry::new(&scoped(listener, JAAS), &text, origin)
    }])
}

impl Account {
    /// The account's users. There are none unless a password is given, since the image's default
    /// password is known to everyone.
    fn users(&self, variables: &Variables, separators: &[char]) -> Result<Vec<User>, ConfigError> {
        let Some(passwords) = variables.secret(self.passwords)? else {
            return Ok(Vec::new());
        };
        let names = variables.secret(self.users)?;
        for entry in names.iter().chain([&passwords]) {
            placeholder::check(entry)
                .map_err(|text| ConfigError::new(format!("{}: {text}", entry.origin)))?;
        }
        let split = |text: &str| {
            let words = text.split(separators).filter(|word| !word.is_empty());
            Vec::from_iter(words.map(str::to_owned))
        };
        let names = split(names.as_ref().map_or(self.default_user, |it| &it.value));
        let passwords = split(&passwords.value);
        if names.len() != passwords.len() {
            return Err(ConfigError::new(format!(
                "{} must have one password for each of {}",
                self.passwords, self.users
            )));
        }
        let user = |(name, password)| User { name, password };
        Ok(names.into_iter().zip(passwords).map(user).collect())
    }
}

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}
