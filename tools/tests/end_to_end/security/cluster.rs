//! Clusters whose every listener is secured.

use super::keys::Authority;
use super::*;
use crate::batch::Batch;
use crate::broker::Process;
use crate::cluster::nodes::{ALL, Cluster, Role};

fn jaas(user: &str, password: &str) -> String {
    format!(
        "sasl.jaas.config=ScramLoginModule required username={user} password={password} user_ann=ann-secret;"
    )
}

/// Kills each node in turn, with writes before, while it is down, and after.
fn fail_over(mut cluster: Cluster) {
    let topic = cluster.create(&[&[1, 2, 3]], &[("min.insync.replicas", "2")]);
    let mut offset = 0;
    for id in ALL {
        cluster.kill(&[id]);
        // Until the quorum has a leader again, the partition's own may doubt that it leads.
        cluster.wait_for(&topic, "a smaller ISR", |all| !all[0].isr.contains(&id));
        // Small batches are pushed from memory, and large ones from their files.
        for bytes in [100, 300_000] {
            let stored = cluster
                .leader(&topic, 0)
                .produce(&topic, 0, &Batch::sized(bytes));
            assert_eq!(stored, Ok(offset));
            offset += 1;
        }
        cluster.restart(&[id]);
        cluster.wait_until_identical(&topic);
    }
}

#[test]
fn a_cluster_under_tls_scram_and_acls_fails_over() {
    let (authority, login) = (Authority::new(), jaas("node", "node-secret"));
    let settings = [
        "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SASL_SSL",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        &login,
        &authority.issue("node"),
        &authority.trust(),
        AUTHORIZER,
        "super.users=User:node",
    ];
    let connector = authority.connector(&[
        "security.protocol=SASL_SSL",
        "sasl.mechanism=SCRAM-SHA-256",
        &login,
    ]);
    fail_over(Cluster::secured(
        connector,
        &[(Role::Both, &settings[..]); 3],
    ));
}

#[test]
fn a_cluster_under_mutual_tls_fails_over() {
    let authority = Authority::new();
    let settings = [
        "listener.security.protocol.map=PLAINTEXT:SSL,CONTROLLER:SSL",
        "ssl.client.auth=required",
        &authority.issue("node"),
        &authority.trust(),
        AUTHORIZER,
        "super.users=User:CN=node,O=Test",
    ];
    let connector = authority.connector(&[&authority.issue("node")]);
    fail_over(Cluster::secured(
        connector,
        &[(Role::Both, &settings[..]); 3],
    ));
}

#[test]
fn neither_a_stranger_nor_a_client_can_act_as_a_node() {
    for authorizer in [AUTHORIZER, "authorizer.class.name"] {
        let node = jaas("node", "node-secret");
        let settings = [
            "listener.security.protocol.map=PLAINTEXT:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms=SCRAM-SHA-256",
            "super.users=User:node",
            authorizer,
        ];
        let connector = login(Mechanism::ScramSha256, "node", "node-secret");
        let cluster = Cluster::secured(
            connector,
            &[(Role::Both, &[&settings[..], &[&node]].concat())],
        );
        let voters = format!("controller.quorum.voters=1@{}", cluster.voter_address(1));
        for (jaas, refusal) in [
            (jaas("node", "guess"), "authentication failed"),
            (
                jaas("ann", "ann-secret"),
                "\"User:ann\" may not act as a node",
            ),
        ] {
            let (folder, own) = (
                TempDir::new().unwrap(),
                ["node.id=2", "process.roles=broker", &voters, &jaas],
            );
            let _outsider = Process::spawn(folder.path(), &[&settings[..], &own].concat());
            cluster[1].wait_for_log(&["closing the quorum connection", refusal]);
        }

        let ann = login(Mechanism::ScramSha256, "ann", "ann-secret");
        let (mut socket, _) = ann.connect(&cluster[1].address()).unwrap().into_parts();
        let hello = b"\0\0\0\x0d\xff\xffPSRP\0\x01\x01c\x04\x02\0";
        std::io::Write::write_all(&mut socket, hello).unwrap();
        cluster[1].wait_for_log(&["closing connection", "may not act as a node"]);
    }
}
