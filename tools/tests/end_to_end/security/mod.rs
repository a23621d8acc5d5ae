//! TLS, SASL, ACLs and quotas. The harness's listener keeps its name, and is mapped to a protocol.

mod acls;
mod cluster;
mod command;
mod keys;
mod logins;
mod quotas;
mod refusals;
mod rules;
mod tls;

use std::fs;
use std::path::PathBuf;

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{ApiVersionsRequest, CreateAclsRequest};
use penstock_client::{ClientError, Connector};
use penstock_protocol::sasl::{Login, Mechanism};
use tempfile::TempDir;

use crate::broker::Broker;
use crate::driver::{Driver, text};

const AUTHORIZER: &str =
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer";
const SASL: [&str; 3] = [
    "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT",
    "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
    "sasl.jaas.config=PlainLoginModule required user_root=root-secret user_ann=ann-secret;",
];

const TOPIC_DENIED: i16 = 29;
const GROUP_DENIED: i16 = 30;
const CLUSTER_DENIED: i16 = 31;
const ID_DENIED: i16 = 53;

/// A broker that asks for a login, and on which only `root` may do anything.
fn guarded(settings: &[&str]) -> Broker {
    let own = [
        AUTHORIZER,
        "super.users=User:root",
        "group.initial.rebalance.delay.ms=0",
    ];
    let small = [
        "offsets.topic.num.partitions=1",
        "transaction.state.log.num.partitions=1",
    ];
    Broker::start(&[&SASL[..], &own, &small, settings].concat())
}

fn login(mechanism: Mechanism, user: &str, password: &str) -> Connector {
    Connector::default().with_login(Login::new(mechanism, user, password))
}

fn driver(broker: &Broker, user: &str) -> Driver {
    let connector = login(Mechanism::Plain, user, &format!("{user}-secret"));
    Driver::through(&connector, &broker.address())
}

/// Whether a first request is answered. Under TLS 1.3 a refused client learns of it only then.
fn enter(connector: &Connector, address: &str) -> Result<(), ClientError> {
    let mut client = connector.connect(address)?;
    client.call(0, &ApiVersionsRequest::default()).map(drop)
}

/// `[deny] USER OPERATION KIND NAME`, where a name that ends in `*` is a prefix.
fn acl(line: &str) -> AclCreation {
    const OPERATIONS: &str = "all read write create delete alter describe cluster-action \
                              describe-configs alter-configs idempotent-write";
    let code = |names: &str, name| names.split(' ').position(|it| it == name).unwrap() as i8 + 2;
    let rest = line.trim_start_matches("deny ");
    let [user, operation, kind, name] = rest.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{line}")
    };
    let prefix = name.strip_suffix('*').filter(|it| !it.is_empty());
    AclCreation::default()
        .with_principal(text(&format!("User:{user}")))
        .with_host(text("*"))
        .with_operation(code(OPERATIONS, operation))
        .with_permission_type(if rest == line { 3 } else { 2 })
        .with_resource_type(code("topic group cluster id", kind))
        .with_resource_name(text(prefix.unwrap_or(name)))
        .with_resource_pattern_type(prefix.map_or(3, |_| 4))
}

#[track_caller]
fn grant(admin: &mut Driver, lines: &[&str]) {
    let creations = lines.iter().copied().map(acl).collect();
    let response = admin.call(3, &CreateAclsRequest::default().with_creations(creations));
    assert!(
        response.results.iter().all(|it| it.error_code == 0),
        "{response:?}"
    );
}

/// Writes a new file in `folder`.
fn file(folder: &TempDir, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(uuid::Uuid::new_v4().to_string());
    fs::write(&path, contents).unwrap();
    path
}
