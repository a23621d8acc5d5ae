//! The security of all of a node's listeners, and the check that a peer is a node of the cluster.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use penstock_config::{ConfigError, SecuritySettings};
use penstock_metadata::Access;
use penstock_metadata::acl::Operation;
use penstock_protocol::sasl::{Mechanism, salt_from};

use crate::authorizer::{Authorizer, Resource};
use crate::listener::ListenerSecurity;
use crate::tls::Tls;

/// A node's security settings, with their keys loaded.
pub struct Security {
    pub settings: SecuritySettings,
    by_listener: BTreeMap<String, Arc<ListenerSecurity>>,
}

impl Security {
    pub fn load(settings: &SecuritySettings) -> Result<Security, ConfigError> {
        let mut by_listener = BTreeMap::new();
        let seed = salt_from(None);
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

    /// Whether the settings give this user a password, which overrides a stored credential.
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

    /// Fails unless the principal `who`, which this listener authenticated, may act as a node of
    /// the cluster. Replication and quorum traffic are taken only from such a principal.
    pub fn check_member(
        &self,
        listener_security: &ListenerSecurity,
        access: &Access,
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
