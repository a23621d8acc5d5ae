//! The project's own group client.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use kafka_protocol::ResponseError;
use penstock_client::{ClientError, Group, GroupError};

use super::fixture::Fixture;
use super::librdkafka::Reader;
use super::members::{Classic, protocol};
use crate::batch::Batch;
use crate::broker::{Broker, wait_until};

fn group(fixture: &Fixture) -> Group {
    Group::new(&fixture.driver.address, &fixture.group)
}

fn wait_for_rebalance(member: &mut Group) {
    wait_until("a rebalance", || {
        matches!(member.heartbeat(), Err(GroupError::Rejoin(_)))
    });
}

#[test]
fn members_share_each_topic_in_ranges_and_commit() {
    let mut fixture = Fixture::new(5);
    let (large, small) = (
        fixture.topic.name.to_string(),
        fixture.driver.create(1, &[]).name.to_string(),
    );
    let (mut first, mut second) = (group(&fixture), group(&fixture));
    let topics = [&*large, &small, "missing"];
    assert_eq!(
        first.join(&topics).unwrap(),
        BTreeMap::from([
            (large.clone(), vec![0, 1, 2, 3, 4]),
            (small.clone(), vec![0])
        ])
    );

    let shares = thread::scope(|scope| {
        let joining = scope.spawn(|| second.join(&[&large]).unwrap());
        wait_for_rebalance(&mut first);
        [first.join(&topics).unwrap(), joining.join().unwrap()]
    });
    assert_eq!(
        [shares[0].get(&small), shares[1].get(&small)],
        [Some(&vec![0]), None]
    );
    let mut runs = shares.map(|share| share[&large].clone());
    runs.sort();
    assert_eq!(runs, [vec![0, 1, 2], vec![3, 4]]);

    first
        .commit(&[(&large, 0, 5), (&small, 0, 6), (&large, 1, 7)])
        .unwrap();
    let expected = [
        ((large.clone(), 0), 5),
        ((small.clone(), 0), 6),
        ((large.clone(), 1), 7),
    ];
    assert_eq!(second.committed().unwrap(), BTreeMap::from(expected));
    first.leave().unwrap();
    assert!(matches!(second.heartbeat(), Err(GroupError::Rejoin(_))));
    assert_eq!(second.join(&[&large]).unwrap()[&large].len(), 5);
}

#[test]
fn it_shares_a_group_with_librdkafka_as_leader_and_as_follower() {
    for leads in [true, false] {
        let mut fixture = Fixture::new(2);
        let name = fixture.topic.name.to_string();
        for partition in 0..2 {
            fixture
                .driver
                .produce(&fixture.topic, partition, &Batch::of(&["a", "b"]))
                .unwrap();
        }
        let mut member = group(&fixture);
        member.commit(&[(&name, 0, 1), (&name, 1, 1)]).unwrap();
        if leads {
            member.join(&[&name]).unwrap();
        }
        let mut reader = Reader::start(&fixture, "range");
        if leads {
            wait_for_rebalance(&mut member);
        } else {
            fixture.wait_for("Stable", 1);
        }
        let ours = thread::scope(|scope| {
            let joining = scope.spawn(|| member.join(&[&name]).unwrap());
            wait_until("the reader to have its half", || {
                reader.poll();
                joining.is_finished() && reader.owned().len() == 1 && !reader.read.is_empty()
            });
            joining.join().unwrap()
        });
        assert_eq!(ours[&name], [1 - reader.owned().first().unwrap()]);
        assert!(
            reader.read.iter().all(|record| record.1 == 1),
            "{:?}",
            reader.read
        );
    }
}

#[test]
fn a_dropped_member_cannot_commit_until_it_has_joined_again() {
    let mut fixture = Fixture::new(1);
    let name = fixture.topic.name.to_string();
    let mut member = group(&fixture).with_session_timeout(Duration::from_millis(1500));
    member.join(&[&name]).unwrap();
    fixture.wait_for("Empty", 0);
    for _ in 0..2 {
        assert!(matches!(
            member.commit(&[(&name, 0, 9)]),
            Err(GroupError::Rejoin(_))
        ));
    }
    assert_eq!(fixture.committed(), []);
    member.join(&[&name]).unwrap();
    member.commit(&[(&name, 0, 1)]).unwrap();
    assert_eq!(fixture.committed(), [(0, 1)]);
}

#[test]
fn a_refusal_keeps_its_code() {
    let fixture = Fixture::new(1);
    let mut member = group(&fixture).with_session_timeout(Duration::from_millis(1));
    let error = member.join(&[&fixture.topic.name]).unwrap_err();
    assert!(
        matches!(
            error,
            GroupError::Refused(ResponseError::InvalidSessionTimeout)
        ),
        "{error}"
    );
    let error = member
        .commit(&[(&fixture.topic.name, 0, 1), (&fixture.topic.name, 1, 1)])
        .unwrap_err();
    assert!(
        matches!(
            error,
            GroupError::Refused(ResponseError::UnknownTopicOrPartition)
        ),
        "{error}"
    );
}

#[test]
fn other_members_malformed_bytes_are_survived() {
    const ENDLESS: &str = "\0\0\x7f\x7f\x7f\x7f";
    let mut fixture = Fixture::new(2);
    let name = fixture.topic.name.to_string();
    let (mut member, mut other) = (group(&fixture), Classic::new(&fixture));
    member.join(&[&name]).unwrap();
    other.request.protocols = vec![protocol("range", ENDLESS)];
    let joining = other.start_join();
    wait_for_rebalance(&mut member);
    assert_eq!(member.join(&[&name]).unwrap()[&name], [0, 1]);
    other.finish_join(joining);
    member.leave().unwrap();
    other.join();

    let mut member = group(&fixture);
    thread::scope(|scope| {
        let joining = scope.spawn(|| member.join(&[&name]));
        fixture.wait_for("PreparingRebalance", 2);
        let members = other.join().members;
        other
            .sync(&Vec::from_iter(
                members.iter().map(|m| (&m.member_id, ENDLESS)),
            ))
            .unwrap();
        assert!(matches!(
            joining.join().unwrap(),
            Err(GroupError::MalformedAssignment)
        ));
    });
}

#[test]
fn it_outlasts_a_restart_and_gives_up_when_its_patience_ends() {
    let mut fixture = Fixture::on_penstock(1, &[]);
    let name = fixture.topic.name.to_string();
    let (mut member, mut hasty) = (
        group(&fixture),
        group(&fixture).with_patience(Duration::ZERO),
    );
    member.join(&[&name]).unwrap();
    thread::scope(|scope| {
        let (member, name) = (&mut member, &name);
        fixture.restart(&[], |broker: &mut Broker| {
            broker.kill();
            // A pending accept keeps the port open until the kernel has taken the ring down.
            wait_until("the port to close", || {
                TcpStream::connect(broker.address()).is_err()
            });
            let error = hasty.committed().unwrap_err();
            assert!(
                matches!(&error, GroupError::Client(cause)
                    if matches!(cause.connection_error(), Some(ClientError::Connect { .. }))),
                "{error}"
            );
            scope.spawn(move || member.commit(&[(name, 0, 1)]).unwrap());
        });
    });
    assert_eq!(fixture.committed(), [(0, 1)]);
    member.heartbeat().unwrap();
}
