//! `penstock status`.

use serde_json::json;

use super::run::{Cli, column};
use crate::broker::wait_until;
use crate::cluster::nodes::Cluster;

#[test]
fn it_names_what_a_dead_broker_takes_with_it() {
    let mut cluster = Cluster::start(&[]);
    let wide = cluster.create(&[&[1, 2, 3]], &[]);
    let topic = cluster.create(&[&[1], &[2], &[3]], &[]);
    let strict = cluster.create(&[&[2, 3]], &[("min.insync.replicas", "2")]);
    let (cli, name) = (Cli::at(&cluster.bootstrap()), topic.name.as_str());
    let healthy = cli.json("status");
    assert_eq!(column(&healthy["brokers"], "leaders"), json!([2, 2, 1]));
    assert_eq!(column(&healthy["brokers"], "replicas"), json!([2, 3, 3]));
    assert_eq!(
        (&healthy["partitions"], &healthy["problems"]),
        (&json!(5), &json!([]))
    );

    assert_eq!(column(&healthy["quorum"]["voters"], "id"), json!([1, 2, 3]));
    assert_eq!(healthy["quorum"]["leader"], cluster.quorum_leader());

    cluster.kill(&[3]);
    cluster.wait_for(&topic, "broker 3 to be fenced", |all| all[2].leader == -1);
    let status = cli.run("status");
    status.says(3, "broker 3 is down");
    status.shows(3, &format!("3 down {}", cluster[3].address()));
    status.shows(3, &format!("{}-0 under-replicated 1 1,2,3 1,2", *wide.name));
    status.shows(3, &format!("{name}-2 offline - 3"));
    status.shows(
        3,
        &format!("{}-0 below min.insync.replicas 2 2,3 2", *strict.name),
    );
    assert!(!status.text(3).contains(&format!("{name}-1")));

    // The other commands work around the offline partition, or say that it is one.
    let described = cli.json(&format!("topic describe {name}"));
    assert_eq!(
        column(&described["partitions"], "end_offset"),
        json!([0, 0, null])
    );
    cli.feed(&format!("produce {name}"), "no key\n").ok();
    cli.feed(&format!("produce {name} -p 2 --timeout 1s"), "x")
        .fails("-2: it has no leader");
    cli.run(&format!("consume {name} -e --timeout 1s"))
        .fails("-2: it has no leader");

    wait_until("the voter to be missed", || {
        cli.run("status").stderr.contains("voter 3 is silent")
    });
    cluster.kill(&[2]);
    let status = cli.run("status --timeout 3s");
    status.says(3, "the quorum doesn't answer");
    status.shows(3, "1 up");
}
