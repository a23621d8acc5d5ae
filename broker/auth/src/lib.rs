//! Who is on a connection, what they may do, and how fast.
//!
//! - A connection has one principal, from before its first real request to its end.
//! - What no ACL allows is denied, once ACLs are on.
//! - No error or log line here holds a password, a key or a token.
//!
//! Nothing here touches a socket. Handshakes and password hashing take milliseconds, so callers
//! run [`Tls::server`] and [`Exchange::step`] off their own threads.

mod authorizer;
mod quota;
mod sasl;
mod stores;
mod subject;
mod tls;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;

use penstock_client::Connector;
use penstock_config::{ClientSettings, ConfigError, SaslSettings, SecuritySettings};
use penstock_metadata::Access;
use penstock_metadata::acl::Operation;
use penstock_protocol::sasl::{Mechanism, salt_from};

pub use self::authorizer::{Authorizer, Resource};
pub use self::quota::{Meter, Meters};
pub use self::sasl::{Exchange, Step};
pub use self::tls::Tls;

/// `User:<name>`.
pub type Principal = Arc<str>;

pub fn principal(user: &str) -> Principal {
    format!("User:{user}").into()
}

/// Whoever hasn't been asked, or has declined, to say who they are.
pub fn anonymous() -> Principal {
    principal("ANONYMOUS")
}

/// What stands between one listener and its connections.
#[derive(Default)]
pub struct ListenerSecurity {
    pub tls: Option<Tls>,
    pub sasl: Option<SaslSettings>,
    /// Stands in for the cluster's seed until there is one.
    seed: String,
}

impl ListenerSecurity {
    /// Whether it lets in only those who say who they are.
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

/// A node's security settings, with their keys loaded.
pub struct Security {
    pub settings: SecuritySettings,
    by_listener: BTreeMap<String, Arc<ListenerSecurity>>,
}

impl Security {
    pub fn load(settings: &SecuritySettings) -> Result<Security, ConfigError> {
        let (mut by_listener, seed) = (BTreeMap::new(), salt_from(None));
        for (name, (tls, sasl)) in &settings.listeners {
            let listener_security = ListenerSecurity {
                tls: tls.clone().map(Tls::load).transpose()?,
                sasl: sasl.clone(),
                seed: seed.clone(),
            };
            by_listener.insert(name.clone(), Arc::new(listener_security));
        }
        // A node that names no controller listener calls the voters in plaintext.
        by_listener
            .entry(settings.quorum_listener.clone())
            .or_default();
        let settings = settings.clone();
        Ok(Security {
            settings,
            by_listener,
        })
    }

    pub fn for_listener(&self, listener: &str) -> Option<&Arc<ListenerSecurity>> {
        self.by_listener.get(listener)
    }

    pub fn for_quorum(&self) -> &Arc<ListenerSecurity> {
        &self.by_listener[&self.settings.quorum_listener]
    }

    /// Whether the settings give this user a password, which then comes before the quorum's.
    pub fn has_fixed_user(&self, user: &str, mechanism: Mechanism) -> bool {
        let mut all = self
            .by_listener
            .values()
            .filter_map(|listener_security| listener_security.sasl.as_ref());
        all.any(|sasl| (sasl.mechanisms.get(&mechanism)).is_some_and(|it| it.contains_key(user)))
    }

    pub fn authorizer<'a>(
        &'a self,
        access: &'a Access,
        principal: &'a str,
        address: IpAddr,
    ) -> Authorizer<'a> {
        Authorizer {
            settings: &self.settings,
            acls: &access.acls,
            principal,
            address: address.to_canonical(),
        }
    }

    /// Refuses replication and quorum traffic from one who came through `listener_security` and is no node.
    pub fn check_member(
        &self,
        (listener_security, access): (&ListenerSecurity, &Access),
        who: &str,
        address: IpAddr,
    ) -> Result<(), String> {
        let is_member = if self.settings.has_acls {
            let authorizer = self.authorizer(access, who, address);
            authorizer.allows(Operation::ClusterAction, Resource::CLUSTER)
        } else {
            listener_security.sasl.as_ref().is_none_or(|sasl| {
                let user = &who["User:".len()..];
                // Without ACLs anyone can store a credential, under any name that isn't fixed.
                let is_fixed = (sasl.mechanisms.iter()).all(|(mechanism, users)| {
                    *mechanism == Mechanism::Plain || users.contains_key(user)
                });
                let is_own = sasl.login.as_ref().is_some_and(|own| own.user() == user);
                is_fixed && (is_own || self.settings.super_users.contains(who))
            })
        };
        is_member.then_some(()).ok_or_else(|| {
            format!("{who:.200?} may not act as a node of this cluster; see super.users")
        })
    }
}

/// A connector with the TLS and SASL settings of a Java client's `client.properties`.
///
/// # Errors
///
/// When the file or a store that it names can't be used, or it asks for what isn't supported.
pub fn load_connector(file: &Path) -> Result<Connector, ConfigError> {
    let ClientSettings { tls, login } = ClientSettings::load(file)?;
    let mut connector = Connector::default();
    if let Some(settings) = tls {
        connector = connector.with_tls(Tls::load(settings)?.client()?);
    }
    Ok(login.into_iter().fold(connector, Connector::with_login))
}
