//! A group of the consumer protocol, with up to two members.
//!
//! Each has a topic of its own, since two assignors may share one out differently and both be right.
//! No subscription is empty, since Kafka then assigns as if all members had the same one.
//! No valid regular expression is sent, since Kafka matches those in the background.

use kafka_protocol::messages::consumer_group_heartbeat_request::*;
use uuid::Uuid;

use crate::draw::Draw;
use crate::driver::text;
use crate::offsets::{self, Member};
use crate::pair::Pair;
use crate::site::DENIED;

#[derive(Default)]
struct Seat {
    member: Member,
    /// What it was last assigned, by Penstock's topic ids.
    owned: Vec<(Uuid, Vec<i32>)>,
}

pub fn run(pair: &mut Pair<'_>) {
    let begin = |pair: &mut Pair<'_>| {
        pair.create_topics(&[]);
        <[Seat; 2]>::default()
    };
    pair.steps(100, begin, step);
}

fn step(pair: &mut Pair<'_>, seats: &mut [Seat; 2]) {
    let which = pair.below(2);
    let (seat, topic) = (&mut seats[which], ["a", "b"][which]);
    let leaves = pair.below(10) == 0;
    if seat.member.epoch <= 0 {
        // The first is dynamic and keeps its id. The second is static, and may restart under another.
        let run = which * pair.below(2);
        seat.member.id = text(&format!("member-{topic}{run}"));
        seat.member.instance = (which == 1).then(|| text("instance"));
        (seat.member.epoch, seat.owned) = (0, Vec::new());
    }
    match pair.below(16) {
        0..6 => {
            let Some(reply) = pair.ask(|d| heartbeat(d, seat, topic, leaves)) else {
                return;
            };
            seat.member.epoch = if reply.error_code == 0 {
                reply.member_epoch
            } else {
                0
            };
            if let Some(assignment) = reply.assignment {
                let topics = assignment.topic_partitions.into_iter();
                seat.owned = topics.map(|it| (it.topic_id, it.partitions)).collect();
            }
        }
        6..8 => _ = pair.ask(|d| spoiled(d, heartbeat(d, seat, topic, false))),
        8 => _ = pair.ask(|d| crate::classic::heartbeat(d, seat.member.or_other(d))),
        _ => offsets::step(pair, &seat.member),
    }
}

fn heartbeat(
    d: &Draw<'_>,
    seat: &Seat,
    topic: &str,
    leaves: bool,
) -> ConsumerGroupHeartbeatRequest {
    let Member {
        id,
        instance,
        epoch,
    } = seat.member.clone();
    let joins = epoch == 0;
    let leaving = if instance.is_some() {
        d.pick(&[-1, -2])
    } else {
        -1
    };
    let both = [topic, "unknown"];
    let names = d.pick(&[&both[..1], &both[..1], &both[..], &both[1..]]);
    let names = names.iter().map(|name| d.name(name).into());
    let owned = seat.owned.iter().map(|(id, partitions)| {
        new!(TopicPartitions {
            topic_id: d.topic_id(*id),
            partitions: partitions.clone(),
        })
    });
    new!(ConsumerGroupHeartbeatRequest {
        group_id: d.name("group").into(),
        member_id: id,
        member_epoch: if leaves && !joins { leaving } else { epoch },
        instance_id: instance,
        rack_id: d.mostly(None, &[Some(text("rack"))]),
        rebalance_timeout_ms: if joins || d.flip() { 600_000 } else { -1 },
        subscribed_topic_names: Some(names.collect()).filter(|_| joins || d.one_in(3)),
        server_assignor: d.mostly(None, &[Some(text("uniform"))]),
        topic_partitions: Some(owned.collect()).filter(|_| joins || d.flip()),
    })
}

fn spoiled(
    d: &Draw<'_>,
    mut request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatRequest {
    let epoch = request.member_epoch;
    match d.below(13) {
        0 => request.group_id = d.word(&["", " ", DENIED]).into(),
        1 if epoch > 0 => request.group_id = d.name("unknown").into(),
        2 if epoch > 0 || d.version > 0 => request.member_id = text(""),
        3 if epoch > 0 => request.member_id = text("stranger"),
        4 => request.member_epoch = d.pick(&[epoch + 1, epoch + 9, -3]),
        5 if epoch > 1 => request.member_epoch = epoch - 1,
        6 => {
            request.instance_id = Some(text(if epoch > 0 {
                d.pick(&["", "elsewhere"])
            } else {
                ""
            }))
        }
        7 => request.rack_id = Some(text("")),
        8 => request.subscribed_topic_names = Some(vec![text(DENIED).into()]),
        9 if d.version > 0 => request.subscribed_topic_regex = Some(text("(")),
        10 if epoch == 0 => request.rebalance_timeout_ms = -1,
        11 if epoch == 0 => match d.flip() {
            true => request.topic_partitions = None,
            false => request.subscribed_topic_names = None,
        },
        _ => request.server_assignor = Some(text("odd")),
    }
    request
}
