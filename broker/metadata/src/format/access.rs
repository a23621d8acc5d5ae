//! ACLs, credentials and quotas, as they are in commands and in the image.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::access::{
    Access, AccessChange, Credential, Entity, EntityName, Quotas, SecretBytes, Traffic,
};
use crate::acl::{Acl, Acls, Kind, Operation, Pattern, Permission, Rule};

serialize_by_form! {
    Access => AccessForm,
    AccessChange => AccessChangeForm,
    Credential => CredentialForm,
    SecretBytes => SecretBytesForm,
    Entity => EntityForm,
    EntityName => EntityNameForm,
    Traffic => TrafficForm,
    Acl => AclForm,
    Rule => RuleForm,
    Kind => KindForm,
    Pattern => PatternForm,
    Permission => PermissionForm,
    Operation => OperationForm,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Access")]
struct AccessForm {
    acls: Acls,
    users: BTreeMap<String, BTreeMap<i8, Credential>>,
    seed: Option<SecretBytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    peer_secret: Option<SecretBytes>,
    #[serde(serialize_with = "as_pairs", deserialize_with = "from_pairs")]
    quotas: Quotas,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "AccessChange")]
enum AccessChangeForm {
    AddAcl(Acl),
    RemoveAcl(Acl),
    SetCredential(String, i8, Option<Credential>),
    Seed(SecretBytes),
    PeerSecret(SecretBytes),
    SetQuota(Entity, Traffic, Option<u64>),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Credential")]
struct CredentialForm {
    salt: SecretBytes,
    iterations: u32,
    stored_key: SecretBytes,
    server_key: SecretBytes,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "SecretBytes")]
struct SecretBytesForm(Vec<u8>);

#[derive(Serialize, Deserialize)]
#[serde(remote = "Entity")]
struct EntityForm {
    user: Option<EntityName>,
    client: Option<EntityName>,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "EntityName")]
enum EntityNameForm {
    Default,
    Named(String),
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Traffic")]
enum TrafficForm {
    Produce,
    Fetch,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Acl")]
struct AclForm {
    kind: Kind,
    pattern: Pattern,
    name: String,
    rule: Rule,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Rule")]
struct RuleForm {
    principal: String,
    host: String,
    operation: Operation,
    permission: Permission,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Kind")]
enum KindForm {
    Topic,
    Group,
    Cluster,
    TransactionalId,
    DelegationToken,
    User,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Pattern")]
enum PatternForm {
    Literal,
    Prefixed,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Permission")]
enum PermissionForm {
    Deny,
    Allow,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Operation")]
enum OperationForm {
    All,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    CreateTokens,
    DescribeTokens,
    TwoPhaseCommit,
}

/// JSON has only text for keys.
fn as_pairs<S: Serializer>(quotas: &Quotas, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(quotas)
}

fn from_pairs<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Quotas, D::Error> {
    Vec::deserialize(deserializer).map(Quotas::from_iter)
}

/// A list of ACLs, without the index.
impl Serialize for Acls {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Vec::from_iter(self.iter()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Acls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Acls, D::Error> {
        Vec::<Acl>::deserialize(deserializer).map(Acls::from)
    }
}
