//! `penstock group describe`: a group's members under either protocol, its offsets and its lag.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use kafka_protocol::messages::{ConsumerGroupDescribeRequest, DescribeGroupsRequest};
use penstock_client::{
    EARLIEST, ErrorKind, Group, Isolation, LATEST, PartitionId, RequestError, Route, Router, check,
    decode_assignment, text,
};
use serde::Serialize;

use crate::error::{Error, Result};
use crate::remote::BRIEFLY;
use crate::terminal::{Format, Table, count, escaped, or_dash};

#[derive(Serialize)]
pub struct Membership {
    state: String,
    protocol: &'static str,
    members: Vec<Member>,
}

#[derive(Serialize)]
struct Member {
    id: String,
    client_id: String,
    host: String,
    partitions: Vec<PartitionId>,
}

impl Membership {
    /// `None` if there is no such group.
    pub fn of(router: &mut Router, name: &str) -> Result<Option<Membership>> {
        let found = router.retry(|router| match Membership::of_consumer_group(router, name) {
            Err(error)
                if error.is(GroupIdNotFound)
                    || error.is(UnsupportedVersion)
                    || error.kind() == ErrorKind::Unsupported =>
            {
                Membership::of_classic_group(router, name)
            }
            found => found,
        });
        let found =
            found.map_err(|cause| cause.context(format!("cannot describe group {name}")))?;
        Ok(Some(found).filter(|found| found.state != "Dead"))
    }

    pub fn of_existing(router: &mut Router, name: &str) -> Result<Membership> {
        let found = Membership::of(router, name)?;
        found.ok_or_else(|| Error::new(format!("group {name} doesn't exist")))
    }

    pub fn require_idle(&self, name: &str) -> Result {
        let Some(member) = self.members.first() else {
            return Ok(());
        };
        Err(Error::new(format!(
            "group {name} is active, with {} ({} at {}); stop its consumers first",
            count(self.members.len(), "member"),
            escaped(&member.client_id),
            member.host,
        )))
    }

    fn of_consumer_group(
        router: &mut Router,
        name: &str,
    ) -> std::result::Result<Membership, RequestError> {
        let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(name)]);
        let group = router
            .send(Route::Group(name), &request)?
            .groups
            .pop()
            .unwrap_or_default();
        check(group.error_code, group.error_message.as_ref())?;
        let members = group.members.iter().map(|member| {
            let topics = member.assignment.topic_partitions.iter();
            let partitions = topics.flat_map(|topic| ids(&topic.topic_name, &topic.partitions));
            Member::new(
                &member.member_id,
                &member.client_id,
                &member.client_host,
                partitions,
            )
        });
        Ok(Membership {
            state: group.group_state.to_string(),
            protocol: "consumer",
            members: members.collect(),
        })
    }

    fn of_classic_group(
        router: &mut Router,
        name: &str,
    ) -> std::result::Result<Membership, RequestError> {
        let request = DescribeGroupsRequest::default().with_groups(vec![text(name)]);
        let group = router
            .send(Route::Group(name), &request)?
            .groups
            .pop()
            .unwrap_or_default();
        check(group.error_code, None)?;
        let members = group.members.iter().map(|member| {
            // Other kinds of group, such as Kafka Connect's, assign other things.
            let topics = decode_assignment(&member.member_assignment)
                .filter(|_| group.protocol_type.as_str() == "consumer")
                .unwrap_or_default();
            let partitions = topics
                .iter()
                .flat_map(|(topic, indexes)| ids(topic, indexes));
            Member::new(
                &member.member_id,
                &member.client_id,
                &member.client_host,
                partitions,
            )
        });
        Ok(Membership {
            state: group.group_state.to_string(),
            protocol: "classic",
            members: members.collect(),
        })
    }
}

impl Member {
    fn new(id: &str, client: &str, host: &str, ids: impl Iterator<Item = PartitionId>) -> Member {
        Member {
            id: id.to_owned(),
            client_id: client.to_owned(),
            host: host.trim_start_matches('/').to_owned(),
            partitions: ids.collect(),
        }
    }
}

fn ids(topic: &str, indexes: &[i32]) -> impl Iterator<Item = PartitionId> {
    indexes.iter().map(|&index| PartitionId::new(topic, index))
}

pub fn committed(router: &Router, name: &str) -> Result<BTreeMap<PartitionId, i64>> {
    let offsets = Group::with_router(router.another(), name)
        .committed()
        .map_err(|cause| {
            Error::from(cause).context(format!("cannot read the offsets of group {name}"))
        })?;
    let offsets = offsets.into_iter().filter(|(_, offset)| *offset >= 0);
    Ok(offsets
        .map(|((topic, partition), offset)| (PartitionId { topic, partition }, offset))
        .collect())
}

#[derive(Serialize)]
struct Described<'a> {
    name: &'a str,
    #[serde(flatten)]
    membership: &'a Membership,
    /// Unknown if a partition with a committed offset doesn't say where it ends.
    lag: Option<i64>,
    partitions: Vec<Progress<'a>>,
}

#[derive(Serialize)]
struct Progress<'a> {
    #[serde(flatten)]
    id: &'a PartitionId,
    committed_offset: Option<i64>,
    end_offset: Option<i64>,
    /// Offsets that can still be read, so not those that retention has taken.
    lag: Option<i64>,
    member: Option<&'a str>,
}

pub fn run(router: &mut Router, format: Format, name: &str) -> Result {
    let membership = Membership::of_existing(router, name)?;
    let committed = committed(router, name)?;
    let mut owners = BTreeMap::new();
    for member in &membership.members {
        owners.extend(member.partitions.iter().map(|id| (id, member.id.as_str())));
    }
    let ids = BTreeSet::from_iter(committed.keys().chain(owners.keys().copied()));
    let ids = Vec::from_iter(ids.into_iter().cloned());
    let [starts, ends] = [EARLIEST, LATEST]
        .map(|time| router.offsets_within(BRIEFLY, &ids, time, Isolation::Uncommitted));
    let partitions = Vec::from_iter(ids.iter().map(|id| {
        let (offset, end) = (committed.get(id).copied(), ends[id].clone().ok());
        let start = starts[id].clone().unwrap_or(0);
        Progress {
            id,
            committed_offset: offset,
            end_offset: end,
            lag: offset.zip(end).map(|(offset, end)| end - offset.max(start)),
            member: owners.get(id).copied(),
        }
    }));
    let started = partitions
        .iter()
        .filter(|one| one.committed_offset.is_some());
    let described = Described {
        name,
        membership: &membership,
        lag: started.map(|one| Some(one.lag?.max(0))).sum(),
        partitions,
    };
    format.show(&described, for_people)
}

fn for_people(group: &Described) -> String {
    let Membership {
        state,
        protocol,
        members,
    } = group.membership;
    let mut partitions = Table::new(["topic", "partition", "committed", "end", "lag", "member"]);
    for one in &group.partitions {
        partitions.row([
            &one.id.topic,
            &one.id.partition,
            &or_dash(one.committed_offset),
            &or_dash(one.end_offset),
            &or_dash(one.lag),
            &or_dash(one.member),
        ]);
    }
    let mut text = format!(
        "Group {} is {state}, under the {protocol} protocol, with {} and {}.\n\n{partitions}",
        group.name,
        count(members.len(), "member"),
        group
            .lag
            .map_or("an unknown lag".to_owned(), |lag| format!("a lag of {lag}")),
    );
    if !members.is_empty() {
        let mut table = Table::new(["member", "client", "host", "partitions"]);
        for member in members {
            table.row([
                &member.id,
                &member.client_id,
                &member.host,
                &member.partitions.len(),
            ]);
        }
        text += &format!("\n\n{table}");
    }
    text
}
