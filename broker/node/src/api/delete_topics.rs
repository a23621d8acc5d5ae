//! DeleteTopics.

use indexmap::IndexSet;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, Topic};
use uuid::Uuid;

use super::caller::Caller;
use super::codec::text;
use super::commit::commit_each;
use super::duplicates::repeated;
use crate::env::Env;
use crate::failure::Failure;
use crate::view::View;

const FIRST_DELETION_DISABLED_VERSION: i16 = 3;

/// A topic's name or its id.
#[derive(PartialEq, Eq, Hash)]
struct TopicRef {
    name: Option<TopicName>,
    id: Uuid,
}

pub(super) async fn handle<E: Env>(
    caller: &Caller<'_, E>,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let version = caller.version;
    let context = caller.context;
    let by_name = request.topic_names.into_iter().map(|name| TopicRef {
        name: Some(name),
        id: Uuid::nil(),
    });
    let asked: Vec<TopicRef> = by_name
        .chain(request.topics.into_iter().map(|topic| TopicRef {
            name: topic.name,
            id: topic.topic_id,
        }))
        .collect();
    let view = context.view();
    let twice = repeated(asked.iter());
    let asked: IndexSet<&TopicRef> = asked.iter().collect();
    let repeated_ids = repeated(
        asked
            .iter()
            .filter_map(|asked| Some(find(caller, &view, asked).ok()?.id)),
    );

    let check = |asked: &TopicRef| match context.config().delete_topic_enable {
        false if version >= FIRST_DELETION_DISABLED_VERSION => Err(Failure::DeletionDisabled),
        false => Err(Failure::InvalidRequest(
            Failure::DeletionDisabled.to_string(),
        )),
        true => match find(caller, &view, asked) {
            found
                if twice.contains(asked)
                    || found
                        .as_ref()
                        .is_ok_and(|topic| repeated_ids.contains(&topic.id)) =>
            {
                Err(Failure::InvalidRequest(
                    "The topic is given more than once.".into(),
                ))
            }
            Ok(topic) if &*topic.name == TRANSACTIONS_TOPIC => Err(Failure::InvalidRequest(
                "Deleting this topic would leave transactions open or partly committed.".into(),
            )),
            found => found,
        },
    };
    let found: Vec<_> = asked.iter().map(|asked| check(asked)).collect();
    let ids: Vec<Uuid> = found.iter().flatten().map(|topic| topic.id).collect();
    let mut outcomes = commit_each(context, ids.len(), Command::DeleteTopics(ids))
        .await
        .into_iter();

    let results = asked
        .into_iter()
        .zip(found)
        .map(|(TopicRef { name, id }, found)| {
            let mut result = DeletableTopicResult::default()
                .with_name(name.clone())
                .with_topic_id(*id);
            let outcome = found.and_then(|topic| {
                result.name = Some(TopicName(text(&topic.name)));
                result.topic_id = topic.id;
                outcomes.next().expect("an outcome for each id")
            });
            match outcome {
                Ok(()) => result,
                Err(failure) => result
                    .with_error_code(failure.code())
                    .with_error_message(failure.message()),
            }
        });
    DeleteTopicsResponse::default().with_responses(results.collect())
}

fn find<'a, E: Env>(
    caller: &Caller<'_, E>,
    view: &'a View,
    asked: &TopicRef,
) -> Result<&'a Topic, Failure> {
    let TopicRef { name, id } = asked;
    let route = match (name, id.is_nil()) {
        (Some(name), true) if caller.sees(name) => view.route(name),
        (Some(name), true) => caller
            .require_for_topic(Operation::Delete, name)
            .and(view.route(name)),
        (None, false) => view.route_by_id(*id),
        _ => Err(Failure::InvalidRequest(
            "Give either a topic's name or its id.".into(),
        )),
    };
    let topic = &route?.topic;
    caller.require_for_topic(Operation::Delete, &topic.name)?;
    Ok(topic)
}
