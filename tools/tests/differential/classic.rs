//! A group of the classic protocol, with up to two members.
//!
//! A join or a follower's sync waits for other members, so one that would is only sent as part of
//! a whole rebalance.

use bytes::BufMut;
use kafka_protocol::messages::join_group_request::*;
use kafka_protocol::messages::leave_group_request::*;
use kafka_protocol::messages::sync_group_request::*;
use kafka_protocol::messages::{ApiKey, HeartbeatRequest, JoinGroupResponse};

use crate::draw::Draw;
use crate::driver::text;
use crate::offsets::{self, Member};
use crate::pair::Pair;
use crate::site::{DENIED, Site};

const MEMBER_ID_REQUIRED: i16 = 79;
const FIRST_STATIC_VERSION: i16 = 5;

#[derive(Default)]
struct Group {
    /// The leader comes first.
    members: Vec<Member>,
    /// In each join's metadata, so that every join starts a rebalance.
    joins: i32,
}

pub fn run(pair: &mut Pair<'_>) {
    let begin = |pair: &mut Pair<'_>| {
        pair.create_topics(&[]);
        Group::default()
    };
    pair.steps(120, begin, step);
}

fn step(pair: &mut Pair<'_>, group: &mut Group) {
    let any = group.members.get(pair.below(2)).or(group.members.first());
    let any = any.cloned().unwrap_or_else(Member::nobody);
    let leader = group
        .members
        .first()
        .cloned()
        .unwrap_or_else(Member::nobody);
    match pair.below(20) {
        0..2 => rebalance(pair, group),
        2..4 => _ = pair.ask(|d| refused_join(d, group)),
        4..7 => _ = pair.ask(|d| sync(d, leader.or_other(d), &group.members)),
        7..9 => _ = pair.ask(|d| heartbeat(d, any.or_other(d))),
        9..11 => {
            pair.ask(|d| leave(d, any.or_other(d)));
            let name = pair.name("group").into();
            let describe =
                new!(kafka_protocol::messages::DescribeGroupsRequest { groups: vec![name] });
            if let Some(reply) = pair.ask_at(5, |_| describe.clone()) {
                let left = &reply.groups[0].members;
                (group.members).retain(|member| left.iter().any(|it| it.member_id == member.id));
            }
        }
        _ => offsets::step(pair, &any),
    }
}

fn join(d: &Draw<'_>, member: &Member, joins: i32) -> JoinGroupRequest {
    // A subscription to one topic, with the count of joins as its user data.
    let (topic, mut metadata) = (d.name("a"), vec![0, 0, 0, 0, 0, 1]);
    metadata.put_i16(topic.len() as i16);
    metadata.put_slice(topic.as_bytes());
    metadata.put_i32(4);
    metadata.put_i32(joins);
    let names = d.pick::<&[&str]>(&[&["range"], &["range", "sticky"]]);
    let protocols = names.iter().map(|name| {
        new!(JoinGroupRequestProtocol {
            name: text(name),
            metadata: metadata.clone().into(),
        })
    });
    new!(JoinGroupRequest {
        group_id: d.name("group").into(),
        session_timeout_ms: 600_000,
        rebalance_timeout_ms: d.since_or(1, 600_000, -1),
        member_id: d.member(&member.id),
        group_instance_id: d.since(FIRST_STATIC_VERSION, member.instance.clone()),
        protocol_type: text("consumer"),
        protocols: protocols.collect(),
        reason: d.since(8, d.maybe(text("why not"))),
    })
}

/// Protocols are wrong only while there are members, since Kafka would leave an empty group behind.
fn refused_join(d: &Draw<'_>, group: &Group) -> JoinGroupRequest {
    let request = join(d, group.members.first().unwrap_or(&Member::nobody()), 0);
    match d.below(if group.members.is_empty() { 3 } else { 7 }) {
        0 => request.with_group_id(d.word(&["", DENIED]).into()),
        1 => request.with_session_timeout_ms(d.pick(&[-1, 5999, 1_800_001])),
        2 => request.with_member_id(text("stranger")),
        3 => request.with_protocols(Vec::new()),
        4 => request.with_protocol_type(text("")),
        5 => request.with_protocol_type(text("connect")),
        _ => request.with_protocols(vec![
            JoinGroupRequestProtocol::default().with_name(text("odd")),
        ]),
    }
}

/// A member joins anew or again, and then the other one does.
fn rebalance(pair: &mut Pair<'_>, group: &mut Group) {
    let mut version = pair.next_version(ApiKey::JoinGroup as i16);
    let mut first = match group.members.len() + pair.below(2) {
        0 | 1 if group.members.len() < 2 => Member::nobody(),
        _ => group.members.remove(0),
    };
    let is_new = first.id.is_empty();
    group.joins += 1;
    if is_new && version >= FIRST_STATIC_VERSION && pair.below(3) == 0 {
        first.instance = Some(text(&format!("instance-{}", group.joins)));
    } else if first.instance.is_some() && group.members.is_empty() && pair.below(2) == 0 {
        // It restarts.
        (first.id, version) = (text(""), version.max(FIRST_STATIC_VERSION));
    } else if is_new && version >= 4 {
        match pair.ask_at(version, |d| join(d, &first, group.joins)) {
            Some(reply) if reply.error_code == MEMBER_ID_REQUIRED => first.id = reply.member_id,
            _ => return,
        }
    }
    let joined = |reply: JoinGroupResponse, member: &Member| Member {
        id: reply.member_id,
        epoch: reply.generation_id,
        ..member.clone()
    };
    let Some(sent) = pair.send(version, |d| join(d, &first, group.joins)) else {
        return;
    };
    let Some(second) = group.members.pop() else {
        return (group.members).extend(pair.receive(sent).map(|reply| joined(reply, &first)));
    };

    let (name, mut others) = (pair.name("group"), pair.sites.each_ref().map(Site::another));
    for site in &mut others {
        site.wait_for_rebalance(&name, 2);
    }
    let version = pair.next_version(ApiKey::JoinGroup as i16);
    std::mem::swap(&mut pair.sites, &mut others);
    let later = pair.send(version, |d| join(d, &second, group.joins));
    std::mem::swap(&mut pair.sites, &mut others);
    group
        .members
        .extend(pair.receive(sent).map(|reply| joined(reply, &first)));
    pair.sites = others;
    if let Some(reply) = later.and_then(|sent| pair.receive(sent)) {
        let place = if reply.leader == second.id {
            0
        } else {
            group.members.len()
        };
        group.members.insert(place, joined(reply, &second));
    }
}

fn sync(d: &Draw<'_>, member: Member, members: &[Member]) -> SyncGroupRequest {
    let ids = members
        .iter()
        .map(|it| d.member(&it.id))
        .chain([text("stranger")]);
    let assignments = ids.filter(|_| !d.one_in(4)).map(|id| {
        new!(SyncGroupRequestAssignment {
            member_id: id,
            assignment: vec![d.below(10) as u8].into(),
        })
    });
    let word = |usual| d.since(5, d.mostly(Some(text(usual)), &[None, Some(text("odd"))]));
    new!(SyncGroupRequest {
        group_id: d.group(),
        generation_id: member.epoch,
        member_id: member.id,
        group_instance_id: d.since(3, member.instance),
        protocol_type: word("consumer"),
        protocol_name: word("range"),
        assignments: assignments.collect(),
    })
}

pub fn heartbeat(d: &Draw<'_>, member: Member) -> HeartbeatRequest {
    new!(HeartbeatRequest {
        group_id: d.group(),
        generation_id: member.epoch,
        member_id: member.id,
        group_instance_id: d.since(3, member.instance),
    })
}

fn leave(d: &Draw<'_>, member: Member) -> LeaveGroupRequest {
    let named = new!(MemberIdentity {
        member_id: member.id.clone(),
        group_instance_id: member.instance,
        reason: d.since(5, d.maybe(text("done"))),
    });
    let stranger = MemberIdentity::default().with_member_id(text("another"));
    new!(LeaveGroupRequest {
        group_id: d.group(),
        member_id: d.until(2, member.id),
        members: d.since(
            3,
            d.mostly(vec![named.clone()], &[vec![], vec![stranger, named]])
        ),
    })
}
