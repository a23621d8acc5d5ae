//! The `ssl.*` settings of one listener or client. Nothing here opens a file.

use std::path::PathBuf;

use regex::Regex;

use super::catalog::*;
use super::error::ConfigError;
use super::jaas::Secret;
use super::setting::Setting;
use super::values::Values;

#[derive(Clone, Debug)]
pub struct TlsSettings {
    /// A key and its certificates.
    pub identity: Option<Store>,
    pub trust: Option<Store>,
    pub asks_for_certificate: bool,
    pub needs_certificate: bool,
    pub checks_names: bool,
    pub versions: Vec<String>,
    /// Empty for all.
    pub ciphers: Vec<String>,
    mapping: Vec<Mapping>,
}

#[derive(Clone, Debug)]
pub struct Store {
    /// The store's name in messages: its path, or the key that has its text.
    pub name: String,
    pub source: Source,
    pub password: Secret,
    pub key_password: Secret,
}

#[derive(Clone, Debug)]
pub enum Source {
    File(PathBuf),
    Text(Secret),
}

#[derive(Clone, Debug)]
enum Mapping {
    Keep,
    Replace {
        pattern: Regex,
        replacement: String,
        case: fn(&str) -> String,
    },
}

impl TlsSettings {
    pub(super) fn of(values: &Values) -> Result<TlsSettings, ConfigError> {
        let client_auth = values.text(SSL_CLIENT_AUTH);
        let mapping = mapping(&values.text(SSL_MAPPING));
        let settings = TlsSettings {
            identity: store(
                values,
                SSL_KEYSTORE,
                SSL_KEYSTORE_PASSWORD,
                &[SSL_KEY, SSL_CHAIN],
            )?,
            trust: store(
                values,
                SSL_TRUSTSTORE,
                SSL_TRUSTSTORE_PASSWORD,
                &[SSL_AUTHORITIES],
            )?,
            asks_for_certificate: client_auth != "none",
            needs_certificate: client_auth == "required",
            checks_names: values.text(SSL_NAMES) == "https",
            versions: values.list(SSL_VERSIONS),
            ciphers: values.list(SSL_CIPHERS),
            mapping: mapping.map_err(|text| values.refuse(SSL_MAPPING, text))?,
        };
        if settings.asks_for_certificate && settings.trust.is_none() {
            let text = "needs ssl.truststore.location, which says whose certificates to accept";
            return Err(values.refuse(SSL_CLIENT_AUTH, text));
        }
        Ok(settings)
    }

    /// The user that a certificate's subject stands for, if a rule matches it.
    pub fn user(&self, subject: &str) -> Option<String> {
        self.mapping.iter().find_map(|rule| match rule {
            Mapping::Keep => Some(subject.to_owned()),
            Mapping::Replace {
                pattern,
                replacement,
                case,
            } => {
                let mut user = String::new();
                pattern.captures(subject)?.expand(replacement, &mut user);
                Some(case(&user))
            }
        })
    }
}

fn store(
    values: &Values,
    location: &Setting,
    password: &Setting,
    inline: &[&Setting],
) -> Result<Option<Store>, ConfigError> {
    let text = Vec::from_iter(inline.iter().filter_map(|setting| values.given(setting)));
    let key = inline[0].broker.unwrap_or_default();
    let (name, source) = match (values.given(location), text.is_empty()) {
        (None, true) => return Ok(None),
        (None, false) => (key.to_owned(), Source::Text(Secret(text.join("\n")))),
        // A stray backslash pulls the next line into the path, and that line may hold a password.
        (Some(path), true) if path.contains("password=") => {
            return Err(values.refuse(location, "runs on into the next line"));
        }
        (Some(path), true) => (path.clone(), Source::File(path.into())),
        (Some(_), false) => {
            return Err(values.refuse(location, format!("and {key} are both set; keep only one")));
        }
    };
    Ok(Some(Store {
        name,
        source,
        password: Secret(values.text(password)),
        key_password: Secret(values.text(SSL_KEY_PASSWORD)),
    }))
}

fn mapping(text: &str) -> Result<Vec<Mapping>, String> {
    let fixed = |pattern| Regex::new(pattern).expect("a fixed pattern");
    let form = fixed(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)");
    let group = fixed(r"\$(\d)");
    let escape = fixed(r"\\(.)");
    let mut rules = Vec::new();
    let mut rest = text;
    while !rest.trim().is_empty() {
        let number = rules.len() + 1;
        let rule = form.captures(rest).ok_or(format!(
            "must list RULE:pattern/replacement/[LU] or DEFAULT, which item {number} is not"
        ))?;
        rest = &rest[rule[0].len()..];
        let Some(pattern) = rule.get(1) else {
            rules.push(Mapping::Keep);
            continue;
        };
        let pattern = Regex::new(&format!("^(?:{})$", pattern.as_str()));
        // Java reads `$1a` as the group and a letter.
        let replacement = group.replace_all(&rule[2], "$${$1}");
        rules.push(Mapping::Replace {
            pattern: pattern.map_err(|_| format!("has an unusable pattern in item {number}"))?,
            replacement: escape.replace_all(&replacement, "$1").into_owned(),
            case: match &rule[3] {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            },
        });
    }
    Ok(rules)
}
