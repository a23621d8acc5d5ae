//! Roles, voters and the settings of replication.

use std::time::Duration;

use super::*;

const NODE: &str = "listeners=PLAINTEXT://:9092,CONTROLLER://:9093\n";
const THREE: &str = "controller.quorum.voters=1@a:9093,2@b:9093,3@[::1]:9093\n";

fn seeds(text: &str) -> Vec<String> {
    let seeds = load(text).quorum.seeds;
    seeds.iter().map(ToString::to_string).collect()
}

#[test]
fn a_node_is_lone_only_without_a_controller_listener() {
    assert!(load("").is_lone && load("controller.quorum.voters=1@a:9093").is_lone);
    assert!(!load(NODE).is_lone);
    assert!(!load(&format!("node.id=4\nprocess.roles=broker\n{THREE}")).is_lone);
}

#[test]
fn each_role_binds_only_its_own_listeners() {
    let both = load(&format!("{NODE}{THREE}"));
    assert_eq!((both.listeners.len(), both.warnings().len()), (1, 0));
    assert_eq!(both.quorum.listener.unwrap().port, 9093);

    let controller = load(&format!(
        "process.roles=controller\nlisteners=CONTROLLER://:9093\n{THREE}"
    ));
    assert!(!controller.is_broker && controller.listeners.is_empty() && controller.quorum.votes);

    let broker = load(&format!(
        "node.id=4\nprocess.roles=broker\ncontroller.listener.names=C\n{THREE}"
    ));
    assert!(broker.is_broker && !broker.quorum.votes && broker.quorum.listener.is_none());
    assert_eq!(broker.quorum.seeds.len(), 3);
}

#[test]
fn a_node_starts_alone_only_when_no_other_is_named() {
    for quorum in [
        "voters=1@kafka:9093",
        "bootstrap.servers=127.0.0.1:9093",
        "bootstrap.servers=kafka:9093\nadvertised.listeners=PLAINTEXT://kafka:9092",
    ] {
        assert_eq!(seeds(&format!("{NODE}controller.quorum.{quorum}")), [""; 0]);
    }
    assert_eq!(seeds(&format!("{NODE}{THREE}")), ["b:9093", "[::1]:9093"]);
    let servers = "controller.quorum.bootstrap.servers=localhost:9093,localhost:9094";
    assert_eq!(seeds(&format!("{NODE}{servers}")), ["localhost:9094"]);
}

#[test]
fn a_node_from_which_a_cluster_may_have_grown_founds_none_unasked() {
    use crate::Founding::*;
    let quorum = |line| format!("{NODE}controller.quorum.{line}");
    for (text, founding) in [
        (String::new(), AtOnce),
        (
            "listeners=PLAINTEXT://:0,CONTROLLER://:0".to_owned(),
            AtOnce,
        ),
        (quorum("voters=1@a:9093"), UnlessCalled),
        (quorum("bootstrap.servers=localhost:9093"), UnlessCalled),
        (quorum("bootstrap.servers=127.0.0.1:9093"), ForNewcomer),
        (NODE.to_owned(), ForNewcomer),
        (format!("{NODE}{THREE}"), WithOtherVoters),
        (quorum("bootstrap.servers=b:9093"), Never),
    ] {
        assert_eq!(load(&text).quorum.founding, founding, "{text}");
    }
}

#[test]
fn a_quorum_that_cannot_work_is_refused() {
    let voters = |list| format!("{NODE}controller.quorum.voters={list}");
    for (text, cause) in [
        (voters("2@b:9093"), "doesn't list this node, 1"),
        (voters("a:9093"), "id@host:port"),
        (voters("1@:9093"), "id@host:port"),
        (voters("1@a:9093,1@b:9093"), "node 1 twice"),
        (voters("1@a:9093,2@a:9093"), "a:9093 twice"),
        (THREE.to_owned(), "no controller listener"),
        (
            "controller.quorum.bootstrap.servers=b:9093".to_owned(),
            "no controller listener",
        ),
        ("process.roles=broker".to_owned(), "where the quorum is"),
        (format!("process.roles=broker\n{THREE}"), "lists this node"),
        (
            format!("process.roles=controller\n{NODE}"),
            "serves no clients",
        ),
        (
            "broker.heartbeat.interval.ms=900\nbroker.session.timeout.ms=1000".to_owned(),
            "at least twice",
        ),
    ] {
        assert_refused(&text, &["server.properties:", cause]);
    }
}

#[test]
fn warnings_fit_the_size_of_the_cluster() {
    let two = format!("{NODE}controller.quorum.voters=1@a:9093,2@b:9093");
    assert_one_warning(&two, &["tolerate no failure"]);
    let replicas = |count| format!("{NODE}{THREE}default.replication.factor={count}");
    assert_eq!(load(&replicas(3)).warnings(), [""; 0]);
    assert_one_warning(&replicas(4), &["exceeds this cluster's 3 voters"]);
    let internal = load(&format!(
        "{NODE}{THREE}share.coordinator.state.topic.replication.factor=3"
    ));
    assert!(internal.warnings()[0].ends_with("no effect in Penstock"));
}

#[test]
fn a_heartbeat_or_session_given_alone_moves_the_other() {
    for (text, expected) in [
        ("", (250, 2000)),
        ("broker.heartbeat.interval.ms=2000", (2000, 8000)),
        ("broker.session.timeout.ms=400", (100, 400)),
    ] {
        let quorum = load(text).quorum;
        let interval = quorum.heartbeat_interval;
        let timeout = quorum.session_timeout;
        assert_eq!((interval.as_millis(), timeout.as_millis()), expected);
    }
}

#[test]
fn replication_settings_are_unset_until_given() {
    let read = |c: Config| {
        (
            c.min_insync_replicas,
            c.replica_catch_up_rate,
            c.auto_leader_rebalance,
        )
    };
    assert_eq!(read(load("")), (None, None, Some(Duration::from_secs(10))));
    let given = "min.insync.replicas=1\nreplica.catch.up.bytes.per.second=5\n\
                 auto.leader.rebalance.enable=false";
    assert_eq!(read(load(given)), (Some(1), Some(5), None));
}

#[test]
fn a_bootstrap_server_that_is_no_listed_voter_is_refused() {
    let servers = |list: &str| format!("{NODE}{THREE}controller.quorum.bootstrap.servers={list}");
    assert_eq!(seeds(&servers("b:9093")), ["b:9093", "[::1]:9093"]);
    let lines: Vec<String> = servers("b:9093,d:9093").lines().map(Into::into).collect();
    let refusal = Config::load(None, [], &lines).unwrap_err().to_string();
    assert!(refusal.contains("names d:9093"), "{refusal}");
}

#[test]
fn a_controller_that_is_known_as_localhost_is_for_its_own_machine() {
    for (line, is_local) in [
        ("controller.quorum.voters=1@localhost:9093", true),
        ("advertised.listeners=CONTROLLER://localhost:9093", true),
        ("advertised.listeners=PLAINTEXT://localhost:9092", false),
        (THREE, false),
    ] {
        let quorum = load(&format!("{NODE}{line}")).quorum;
        assert_eq!(quorum.is_local, is_local, "{line}");
    }
}
