//! A node from which a cluster has grown loses its disk, and keeps its settings.

use super::cluster::*;
use super::*;

/// The settings with which node 1 names no other node.
#[derive(Clone, Copy)]
enum Seed {
    OwnBootstrapServer,
    OnlyVoter,
    Neither,
}

fn config(cluster: &Cluster, seed: Seed, id: i32) -> Config {
    let address = cluster.address(1);
    let line = match (id, seed) {
        (1, Seed::OnlyVoter) => format!("controller.quorum.voters=1@{address}"),
        (1, Seed::Neither) => "controller.quorum.voters=".to_owned(),
        _ => format!("controller.quorum.bootstrap.servers={address}"),
    };
    cluster.config_with(id, &[line])
}

fn start(cluster: &mut Cluster, seed: Seed, ids: &[i32]) {
    let starts = Vec::from_iter(ids.iter().map(|id| begin(config(cluster, seed, *id))));
    starts.into_iter().for_each(|start| cluster.finish(start));
}

fn grown(seed: Seed, ids: &[i32]) -> Cluster {
    let mut cluster = Cluster::new(&["controller.quorum.voters="]);
    start(&mut cluster, seed, ids);
    cluster.start_broker(1);
    cluster.nodes[&1].run_with_retries(create("t"));
    cluster.agree_on("t");
    cluster
}

#[test]
fn an_emptied_seed_rejoins_the_cluster_that_calls_it() {
    for seed in [Seed::OwnBootstrapServer, Seed::OnlyVoter, Seed::Neither] {
        let mut cluster = grown(seed, &[1, 2, 3]);
        cluster.wipe(1);
        start(&mut cluster, seed, &[1]);
        assert!(cluster.nodes[&1].image().topic("t").is_some());
        let id = cluster.status(1).id;
        assert!(cluster.voters(1).contains(&id));
    }
}

#[test]
fn an_emptied_seed_waits_while_its_cluster_is_down() {
    let seed = Seed::OwnBootstrapServer;
    let mut cluster = grown(seed, &[1, 2, 3]);
    cluster.kill(2);
    cluster.kill(3);
    cluster.wipe(1);
    let emptied = begin(config(&cluster, seed, 1));
    (0..2).for_each(|_| assert_waiting(&[&emptied]));
    start(&mut cluster, seed, &[2, 3]);
    cluster.finish(emptied);
    cluster.agree_on("t");
}

#[test]
fn an_emptied_only_voter_founds_nothing_while_a_broker_of_its_cluster_calls() {
    let seed = Seed::OnlyVoter;
    let mut cluster = grown(seed, &[1, 4]);
    cluster.wipe(1);
    assert_waiting(&[&begin(config(&cluster, seed, 1))]);
}

#[test]
fn an_emptied_seed_founds_nothing_for_an_emptied_node_that_misses_a_third() {
    let seed = Seed::OwnBootstrapServer;
    let mut cluster = grown(seed, &[1, 2, 3]);
    cluster.kill(3);
    cluster.wipe(2);
    cluster.wipe(1);
    let servers = [1, 3].map(|id| cluster.address(id)).join(",");
    let servers = format!("controller.quorum.bootstrap.servers={servers}");
    let first = begin(config(&cluster, seed, 1));
    let second = begin(cluster.config_with(2, &[servers]));
    (0..2).for_each(|_| assert_waiting(&[&first, &second]));
}
