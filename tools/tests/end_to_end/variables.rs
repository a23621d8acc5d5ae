//! Nodes that are configured as a compose file configures Kafka's images.

use std::process::{Command, Output, Stdio};

use penstock_harness::Port;
use serde_json::Value;
use tempfile::TempDir;

use crate::broker::{Broker, Process, eventually};

struct Container {
    _process: penstock_harness::Process,
    _data: TempDir,
}

fn penstock() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_penstock"));
    command.env_clear().stdin(Stdio::null());
    command
}

fn ask(words: &str, address: &str) -> Output {
    let mut command = penstock();
    command
        .args(words.split(' '))
        .args(["--bootstrap", address]);
    command.output().unwrap()
}

fn status(address: &str) -> Option<Value> {
    serde_json::from_slice(&ask("status --json", address).stdout).ok()
}

#[test]
fn the_variables_of_kafkas_images_make_one_cluster_with_acls() {
    let ports = [(); 6].map(|()| Port::free().unwrap());
    let addresses = ports.each_ref().map(|port| port.address().to_string());
    let (clients, voters) = addresses.split_at(3);
    let listed = Vec::from_iter((0..3).map(|id| format!("{id}@{}", voters[id]))).join(",");
    let _containers = [0, 1, 2].map(|id| {
        let data = TempDir::new().unwrap();
        let listeners = format!("PLAINTEXT://{},CONTROLLER://{}", clients[id], voters[id]);
        let variables = [
            ("NODE_ID", &*id.to_string()),
            ("LISTENERS", &listeners),
            ("CONTROLLER_QUORUM_VOTERS", &listed),
            ("LOG_DIRS", data.path().to_str().unwrap()),
            (
                "AUTHORIZER_CLASS_NAME",
                "kafka.security.authorizer.AclAuthorizer",
            ),
            ("SUPER_USERS", "User:ANONYMOUS"),
        ];
        let prefix = ["KAFKA_", "KAFKA_CFG_"][id % 2];
        let mut command = penstock();
        command.envs(variables.map(|(name, value)| (format!("{prefix}{name}"), value)));
        command
            .env("CLUSTER_ID", "from-compose")
            .env("KAFKA_PORT", "tcp://127.0.0.1:1");
        command.arg("serve").stderr(Stdio::null());
        Container {
            _process: penstock_harness::Process::spawn(&mut command).unwrap(),
            _data: data,
        }
    });
    for address in clients {
        let has_all = |it: &Value| it["brokers"].as_array().is_some_and(|all| all.len() == 3);
        let found = eventually("three brokers", || status(address).filter(has_all));
        assert_eq!(found["cluster_id"], "from-compose");
        assert!(ask("acl list", address).status.success());
    }
}

#[test]
fn a_node_refuses_a_cluster_that_was_given_another_id() {
    let mut broker = Broker::start(&["cluster.id=first"]);
    broker.terminate();
    let mut refused = Process::spawn(broker.folder(), &["cluster.id=second"]);
    assert_eq!(refused.wait().code(), Some(1));
    assert!(refused.log().contains("this cluster's id is first"));
    broker.restart(&["cluster.id"]);
    assert_eq!(status(&broker.address()).unwrap()["cluster_id"], "first");
}

#[test]
fn a_cluster_that_was_formed_without_an_id_keeps_its_own() {
    let mut broker = Broker::start(&[]);
    let own = status(&broker.address()).unwrap()["cluster_id"].clone();
    broker.terminate();
    broker.restart(&["cluster.id=later"]);
    assert_eq!(status(&broker.address()).unwrap()["cluster_id"], own);
}
