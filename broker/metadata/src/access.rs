//! Who may do what, and how fast: ACLs, SCRAM credentials, the brokers' secret and quotas.

use std::collections::BTreeMap;
use std::fmt;

use crate::acl::{Acl, Acls};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Access {
    pub acls: Acls,
    /// SCRAM credentials, by user name and then by Kafka's number for the mechanism.
    pub users: BTreeMap<String, BTreeMap<i8, Credential>>,
    /// The seed from which every node derives the same fake salt for a user that doesn't exist.
    pub seed: Option<SecretBytes>,
    /// The shared secret by which brokers authenticate one another.
    pub peer_secret: Option<SecretBytes>,
    /// Client quotas, in bytes a second on each broker.
    pub quotas: Quotas,
}

pub type Quotas = BTreeMap<(Entity, Traffic), u64>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub salt: SecretBytes,
    pub iterations: u32,
    pub stored_key: SecretBytes,
    pub server_key: SecretBytes,
}

/// Bytes that stay out of logs.
#[derive(Clone, PartialEq, Eq)]
pub struct SecretBytes(pub Vec<u8>);

impl fmt::Debug for SecretBytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[hidden]")
    }
}

/// The clients that a quota applies to. Clients that differ only in a part that is `None` share the
/// quota.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Entity {
    pub user: Option<EntityName>,
    pub client: Option<EntityName>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum EntityName {
    /// Every user or client id that has no quota of its own.
    Default,
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Traffic {
    Produce,
    Fetch,
}

/// A change to [`Access`]. Every change is idempotent, and none is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcl(Acl),
    /// A user, a mechanism, and the new credential if there is to be one.
    SetCredential(String, i8, Option<Credential>),
    /// Has no effect if there is a seed already.
    Seed(SecretBytes),
    /// Has no effect if there is a secret already.
    PeerSecret(SecretBytes),
    SetQuota(Entity, Traffic, Option<u64>),
}

impl Access {
    pub fn apply(&mut self, change: AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => self.acls.add(acl),
            AccessChange::RemoveAcl(acl) => self.acls.remove(&acl),
            AccessChange::SetCredential(user, mechanism, credential) => {
                let mut own = self.users.remove(&user).unwrap_or_default();
                own.remove(&mechanism);
                own.extend(credential.map(|credential| (mechanism, credential)));
                self.users.extend((!own.is_empty()).then_some((user, own)));
            }
            AccessChange::Seed(seed) => self.seed = self.seed.take().or(Some(seed)),
            AccessChange::PeerSecret(secret) => {
                self.peer_secret.get_or_insert(secret);
            }
            AccessChange::SetQuota(entity, traffic, rate) => {
                let key = (entity, traffic);
                self.quotas.remove(&key);
                self.quotas.extend(rate.map(|rate| (key, rate)));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STORED: &str = r#"{"acls":[{"kind":"Topic","pattern":"Prefixed","name":"a","rule":{"principal":"User:u","host":"*","operation":"Read","permission":"Allow"}}],"users":{"u":{"1":{"salt":[1],"iterations":4096,"stored_key":[2],"server_key":[3]}}},"seed":[4],"quotas":[[[{"user":{"Named":"u"},"client":"Default"},"Fetch"],5]]}"#;

    #[test]
    fn the_stored_form_stays_and_removals_leave_no_trace() {
        let mut access: Access = serde_json::from_str(STORED).unwrap();
        access.apply(AccessChange::Seed(SecretBytes(vec![9])));
        assert_eq!(serde_json::to_string(&access).unwrap(), STORED);

        let acl = access.acls.iter().next().unwrap();
        let (entity, traffic) = access.quotas.keys().next().unwrap().clone();
        access.apply(AccessChange::RemoveAcl(acl));
        access.apply(AccessChange::SetCredential("u".into(), 1, None));
        access.apply(AccessChange::SetQuota(entity, traffic, None));
        access.seed = None;
        assert_eq!(access, Access::default());
    }
}
