//! How each listener is secured, and who is trusted.
//!
//! A key that no listener would use stops the start, since its writer believes something to be
//! secured.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::Duration;

use penstock_protocol::sasl::{Login, Mechanism};

use super::catalog::*;
use super::error::{ConfigError, quote};
use super::foreign::Layer;
use super::jaas::{Jaas, Secret};
use super::listeners::Listeners;
use super::quorum::QuorumConfig;
use super::scopes::{ScopedKey, Scopes};
use super::tls::TlsSettings;
use super::values::Values;

#[derive(Clone, Debug)]
pub struct SecuritySettings {
    /// By name, for each listener that this node binds or calls.
    pub listeners: BTreeMap<String, (Option<TlsSettings>, Option<SaslSettings>)>,
    /// The name of the listener on which the voters are called.
    pub quorum_listener: String,
    pub has_acls: bool,
    pub allows_unlisted: bool,
    pub super_users: BTreeSet<String>,
    pub login_timeout: Duration,
    pub failure_delay: Duration,
    max_per_address: usize,
    address_overrides: BTreeMap<IpAddr, usize>,
}

#[derive(Clone, Debug)]
pub struct SaslSettings {
    /// The accepted mechanisms, each with the users that the settings give it.
    pub mechanisms: BTreeMap<Mechanism, BTreeMap<String, Secret>>,
    /// How this node logs in to its peers on this listener.
    pub login: Option<Login>,
    pub max_frame_bytes: usize,
    pub lifetime: Option<Duration>,
}

impl SecuritySettings {
    pub fn max_connections_from(&self, address: IpAddr) -> usize {
        *(self.address_overrides.get(&address)).unwrap_or(&self.max_per_address)
    }
}

pub(super) fn uses(protocol: &str, layer: Layer) -> bool {
    match layer {
        Layer::Tls => protocol.ends_with("SSL"),
        Layer::Sasl => protocol.starts_with("SASL"),
    }
}

fn title(layer: Layer) -> &'static str {
    match layer {
        Layer::Tls => "TLS",
        Layer::Sasl => "SASL",
    }
}

/// An error for each of these keys whose layer no listener has.
pub(super) fn unused(keys: &[(Layer, String)], listeners: &Listeners) -> Vec<String> {
    let is_used = |layer| listeners.protocols.values().any(|it| uses(it, layer));
    let unused = keys.iter().filter(|(layer, _)| !is_used(*layer));
    Vec::from_iter(unused.map(|(layer, place)| {
        let title = title(*layer);
        format!("{place} is set, but no listener is secured by {title}; secure one, or remove it")
    }))
}

pub(super) fn resolve(
    values: &Values,
    scopes: &Scopes,
    listeners: &Listeners,
    quorum: &QuorumConfig,
    warnings: &mut Vec<String>,
) -> Result<SecuritySettings, ConfigError> {
    for ScopedKey {
        listener,
        layer,
        place,
    } in &scopes.keys
    {
        let protocol = listeners.protocols.get(listener);
        if protocol.is_none_or(|protocol| !uses(protocol, *layer)) {
            return Err(ConfigError::new(format!(
                "{place} is set, but this node has no listener {listener} that uses {}",
                title(*layer)
            )));
        }
    }
    let mut secured = BTreeMap::new();
    for (name, protocol) in &listeners.protocols {
        let mut bound = listeners.clients.iter().chain(&listeners.controllers);
        let is_for_peers = *name == listeners.quorum || *name == listeners.inter_broker;
        let one = ListenerContext {
            name,
            scopes,
            values: values.under(scopes.own(name, None)),
            is_bound: bound.any(|listener| listener.name == *name),
            is_for_quorum: *name == listeners.quorum,
            is_for_peers,
            must_call: is_for_peers && !quorum.is_lone(),
        };
        let tls = uses(protocol, Layer::Tls).then(|| one.tls(protocol, listeners, warnings));
        let sasl = uses(protocol, Layer::Sasl).then(|| one.sasl());
        secured.insert(name.clone(), (tls.transpose()?, sasl.transpose()?));
    }
    let has_acls = values.given(AUTHORIZER).is_some();
    if !has_acls && values.given(ALLOW_UNLISTED).as_deref() == Some("false") {
        let text = "can't be honoured without authorizer.class.name: anyone may do anything";
        return Err(values.refuse(ALLOW_UNLISTED, text));
    } else if !has_acls && values.given(SUPER_USERS).is_some() {
        let text = "is set without authorizer.class.name, so every client may do anything";
        warnings.push(values.about(SUPER_USERS, text));
    }
    Ok(SecuritySettings {
        listeners: secured,
        quorum_listener: listeners.quorum.clone(),
        has_acls,
        allows_unlisted: values.text(ALLOW_UNLISTED) == "true",
        super_users: super_users(values)?,
        login_timeout: values.duration(LOGIN_TIMEOUT),
        failure_delay: values.duration(FAILURE_DELAY),
        max_per_address: values.size(MAX_PER_ADDRESS),
        address_overrides: address_overrides(values)?,
    })
}

/// One listener whose security is being resolved. Its own values override the node's.
struct ListenerContext<'a> {
    name: &'a str,
    scopes: &'a Scopes,
    values: Values,
    is_bound: bool,
    is_for_quorum: bool,
    /// Whether nodes use it among themselves.
    is_for_peers: bool,
    must_call: bool,
}

impl ListenerContext<'_> {
    fn tls(
        &self,
        protocol: &str,
        listeners: &Listeners,
        warnings: &mut Vec<String>,
    ) -> Result<TlsSettings, ConfigError> {
        let name = self.name;
        let values = &self.values;
        let mut tls = TlsSettings::of(values)?;
        if self.is_bound && tls.identity.is_none() {
            return Err(values.refuse(SSL_KEYSTORE, format!("is needed, since {name} uses TLS")));
        }
        let own = self.scopes.own(name, None);
        let is_own = own.is_some_and(|own| own.given(SSL_CLIENT_AUTH).is_some());
        if tls.asks_for_certificate && !is_own && uses(protocol, Layer::Sasl) {
            let text = format!(
                "doesn't apply to {name}, which uses SASL; for that, write \
                 listener.name.{}.ssl.client.auth",
                name.to_lowercase()
            );
            if !listeners.protocols.values().any(|it| *it == "SSL") {
                return Err(values.refuse(SSL_CLIENT_AUTH, text));
            }
            warnings.push(values.about(SSL_CLIENT_AUTH, text));
            tls.asks_for_certificate = false;
            tls.needs_certificate = false;
        }
        Ok(tls)
    }

    fn sasl(&self) -> Result<SaslSettings, ConfigError> {
        let name = self.name;
        let values = &self.values;
        let names = values.list(SASL_MECHANISMS);
        let enabled = Vec::from_iter(names.iter().filter_map(|name| Mechanism::named(name)));
        let setting = if self.is_for_quorum {
            SASL_QUORUM
        } else {
            SASL_BROKERS
        };
        let chosen = Mechanism::named(&values.text(setting)).or(enabled.iter().copied().max());
        let Some(chosen) = chosen.filter(|_| !self.is_bound || !enabled.is_empty()) else {
            let text = format!("is needed, since {name} uses SASL");
            return Err(values.refuse(SASL_MECHANISMS, text));
        };
        if self.is_for_peers && self.is_bound && !enabled.contains(&chosen) {
            let text = format!("is {}, which {name} doesn't accept", chosen.name());
            return Err(values.refuse(setting, text));
        }
        let ours = self.jaas(chosen)?;
        let login = ours.login(chosen);
        if self.must_call && login.is_none() {
            let text = format!("needs a username and a password, for this node's logins on {name}");
            return Err(values.refuse(SASL_JAAS, text));
        }

        let mut mechanisms = BTreeMap::new();
        let mut lifetimes = Vec::new();
        for mechanism in enabled {
            let mut users = self.jaas(mechanism)?.users;
            let may_use = mechanism == chosen || mechanism != Mechanism::Plain;
            // Accept the node's own login only on a listener for peers. On any other, Kafka ignores
            // `username` and `password`, so guides fill them with dummies.
            if let Some(own) = ours.own.clone().filter(|_| self.is_for_peers && may_use) {
                users.entry(own.user).or_insert(own.password);
            }
            if mechanism == Mechanism::Plain && users.is_empty() {
                let text = format!("needs users as user_NAME=\"password\", for PLAIN on {name}");
                return Err(values.refuse(SASL_JAAS, text));
            }
            mechanisms.insert(mechanism, users);
            lifetimes.push(self.values_of(mechanism).duration(REAUTHENTICATION));
        }
        Ok(SaslSettings {
            mechanisms,
            login,
            max_frame_bytes: values.size(SASL_FRAME),
            lifetime: lifetimes.into_iter().filter(|it| !it.is_zero()).min(),
        })
    }

    fn values_of(&self, mechanism: Mechanism) -> Values {
        self.values
            .under(self.scopes.own(self.name, Some(mechanism)))
    }

    fn jaas(&self, mechanism: Mechanism) -> Result<Jaas, ConfigError> {
        let values = self.values_of(mechanism);
        let parsed = values.given(SASL_JAAS).map(|text| Jaas::parse(&text));
        (parsed.unwrap_or(Ok(Jaas::default()))).map_err(|text| values.refuse(SASL_JAAS, text))
    }
}

fn super_users(values: &Values) -> Result<BTreeSet<String>, ConfigError> {
    let text = values.text(SUPER_USERS);
    let items = text.split(';').map(str::trim).filter(|it| !it.is_empty());
    let check = |item: &str| match item.strip_prefix("User:") {
        Some(name) if !name.is_empty() && !name.contains("User:") => Ok(item.to_owned()),
        _ => {
            let text = format!(
                "must list User:NAME between semicolons, not {}",
                quote(item)
            );
            Err(values.refuse(SUPER_USERS, text))
        }
    };
    items.map(check).collect()
}

fn address_overrides(values: &Values) -> Result<BTreeMap<IpAddr, usize>, ConfigError> {
    let read = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        let address: IpAddr = address.trim_matches(['[', ']', ' ']).parse().ok()?;
        Some((address.to_canonical(), count.trim().parse().ok()?))
    };
    let refuse = |item: &str| {
        let text = format!(
            "must list address:count, with no host names, not {}",
            quote(item)
        );
        values.refuse(ADDRESS_OVERRIDES, text)
    };
    let items = values.list(ADDRESS_OVERRIDES);
    (items
        .iter()
        .map(|item| read(item).ok_or_else(|| refuse(item))))
    .collect()
}
