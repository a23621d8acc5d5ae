//! What ListGroups, DescribeGroups and ConsumerGroupDescribe show. Nothing here changes a group.

use kafka_protocol::ResponseError as Code;
use kafka_protocol::messages::consumer_group_describe_response::{
    Assignment, DescribedGroup as DescribedConsumers, Member as DescribedConsumer, TopicPartitions,
};
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, ListGroupsRequest, ListGroupsResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use penstock_metadata::{Image, PartitionId};

use super::classic::state::{CONSUMER_TYPE, ClassicGroup, State};
use super::consumer::member::{Member, by_topic};
use super::groups::{Groups, Membership};
use super::message::{Response, shorten, text};
use super::step::Step;

const STATES: [&str; 6] = [
    "Empty",
    "PreparingRebalance",
    "CompletingRebalance",
    "Stable",
    "Assigning",
    "Reconciling",
];
/// Kafka's `MemberType` for the consumer protocol.
const CONSUMER_MEMBER: i8 = 1;

fn classic_state(group: &ClassicGroup) -> &'static str {
    match group.state {
        State::Empty => "Empty",
        State::Preparing => "PreparingRebalance",
        State::Completing => "CompletingRebalance",
        State::Stable => "Stable",
    }
}

/// The words that a filter selects. An empty filter selects them all.
fn matching_filter(words: &[&'static str], filter: &[StrBytes]) -> Vec<&'static str> {
    let mut words = words.to_vec();
    words.retain(|word| {
        filter.is_empty() || (filter.iter()).any(|given| given.trim().eq_ignore_ascii_case(word))
    });
    words
}

impl Groups {
    pub fn list(&self, request: &ListGroupsRequest) -> Response {
        let states = matching_filter(&STATES, &request.states_filter);
        let kinds = matching_filter(&["classic", "consumer"], &request.types_filter);
        let listed = self.0.iter().filter_map(|(id, group)| {
            let (kind, state, protocol_type) = match &group.membership {
                Membership::Classic(group) => {
                    let protocol_type = group.protocol_type.as_deref().unwrap_or_default();
                    ("classic", classic_state(group), protocol_type)
                }
                Membership::Consumer(group) => ("consumer", group.state(), CONSUMER_TYPE),
            };
            (states.contains(&state) && kinds.contains(&kind)).then(|| {
                ListedGroup::default()
                    .with_group_id(GroupId(text(id)))
                    .with_protocol_type(text(protocol_type))
                    .with_group_state(state.into())
                    .with_group_type(kind.into())
            })
        });
        Response::List(ListGroupsResponse::default().with_groups(listed.collect()))
    }

    /// Why a group can't be described as one of this kind.
    fn not_found_message(&self, id: &str, kind: &str) -> Option<StrBytes> {
        Some(StrBytes::from_string(match self.membership(id) {
            Some(_) => format!("Group {id} is not a {kind} group."),
            None => format!("Group {} not found.", shorten(id)),
        }))
    }

    pub fn describe(&self, id: &str, version: i16) -> Response {
        let mut described = DescribedGroup::default().with_group_id(GroupId(text(id)));
        let Some(Membership::Classic(group)) = self.membership(id) else {
            if version >= 6 {
                described.error_code = Code::GroupIdNotFound.code();
                described.error_message = self.not_found_message(id, "classic");
            }
            return Response::Describe(described.with_group_state("Dead".into()));
        };
        let protocol = (group.protocol.as_deref()).filter(|_| group.state == State::Stable);
        let members = group.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(text(id))
                .with_group_instance_id(member.instance.as_deref().map(text))
                .with_client_id(text(&member.client_id))
                .with_client_host(text(&member.client_host))
                .with_member_metadata(member.metadata(protocol))
                .with_member_assignment(member.assignment.clone())
        });
        Response::Describe(
            described
                .with_group_state(classic_state(group).into())
                .with_protocol_type(text(group.protocol_type.as_deref().unwrap_or_default()))
                .with_protocol_data(text(protocol.unwrap_or_default()))
                .with_members(members.collect()),
        )
    }

    pub fn describe_consumers(&self, step: &Step) -> Response {
        let id = step.group_id;
        let described = DescribedConsumers::default().with_group_id(GroupId(text(id)));
        let Some(Membership::Consumer(group)) = self.membership(id) else {
            return Response::DescribeConsumer(
                described
                    .with_error_code(Code::GroupIdNotFound.code())
                    .with_error_message(self.not_found_message(id, "consumer")),
            );
        };
        let members = group.members.iter();
        let members = members.map(|(id, member)| describe_consumer(id, member, step.output.image));
        Response::DescribeConsumer(
            described
                .with_group_state(group.state().into())
                .with_group_epoch(group.epoch)
                .with_assignment_epoch(group.target_epoch)
                .with_assignor_name(group.subscriptions.assignor(step.settings).name().into())
                .with_members(members.collect()),
        )
    }
}

fn describe_consumer(id: &str, member: &Member, image: &Image) -> DescribedConsumer {
    let profile = &member.profile;
    let topics = profile.topics.iter().map(|name| TopicName(text(name)));
    DescribedConsumer::default()
        .with_member_id(text(id))
        .with_instance_id(profile.instance.as_deref().map(text))
        .with_rack_id(profile.rack.as_deref().map(text))
        .with_member_epoch(member.current.epoch)
        .with_client_id(text(&profile.client_id))
        .with_client_host(text(&profile.client_host))
        .with_subscribed_topic_names(topics.collect())
        .with_subscribed_topic_regex(Some(text(profile.pattern.as_deref().unwrap_or_default())))
        .with_assignment(named(member.current.owned(), image))
        .with_target_assignment(named(member.target.iter(), image))
        .with_member_type(CONSUMER_MEMBER)
}

/// Describes partitions by topic name, and leaves out the topics that have been deleted.
fn named<'a>(partitions: impl Iterator<Item = &'a PartitionId>, image: &Image) -> Assignment {
    let topics = by_topic(partitions).into_iter();
    let topics = topics.filter_map(|(id, mut partitions)| {
        partitions.sort_unstable();
        Some(
            TopicPartitions::default()
                .with_topic_id(id)
                .with_topic_name(TopicName(text(&image.topic_by_id(id)?.name)))
                .with_partitions(partitions),
        )
    });
    Assignment::default().with_topic_partitions(topics.collect())
}
