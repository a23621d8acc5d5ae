//! DeleteTopics.

use indexmap::IndexSet;
use kafka_protocol::messages::delete_topics_response::DeletableTopicResult;
use kafka_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse, TopicName};
use penstock_coordinator::transaction::TRANSACTIONS_TOPIC;
use penstock_metadata::acl::Operation;
use penstock_metadata::{Command, Topic};
use uuid::Uuid;

use super::create_topics::commit_each;
use super::{repeated, text};
use crate::api::Caller;
use crate::failure::Failure;
use crate::view::View;

const FIRST_DELETION_DISABLED_VERSION: i16 = 3;

/// A topic's name or its id.
type ClientRequest = (Option<TopicName>, Uuid);

pub(super) async fn handle(
    caller: &Caller<'_>,
    version: i16,
    request: DeleteTopicsRequest,
) -> DeleteTopicsResponse {
    let context = caller.context;
    let by_name = request
        .topic_names
        .into_iter()
        .map(|name| (Some(name), Uuid::nil()));
    let asked: Vec<ClientRequest> = by_name
        .chain(
            request
                .topics
                .into_iter()
                .map(|topic| (topic.name, topic.topic_id)),
        )
        .collect();
    let view = context.view();
    let twice = repeated(asked.iter());
    let asked: IndexSet<&ClientRequest> = asked.iter().collect();
    let twice_over = repeated(
        asked
            .iter()
            .filter_map(|asked| Some(find(caller, &view, asked).ok()?.id)),
    );

    let check = |asked: &ClientRequest| match context.config().delete_topic_enable {
        false if version >= FIRST_DELETION_DISABLED_VERSION => Err(Failure::DeletionDisabled),
        false => Err(Failure::InvalidRequest(
            Failure::DeletionDisabled.to_string(),
        )),
        true => match find(caller, &view, asked) {
            found
                if twice.contains(asked)
                    || found
                        .as_ref()
                        .is_ok_and(|topic| twice_over.contains(&topic.id)) =>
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

    let results = asked.into_iter().zip(found).map(|((name, id), found)| {
        let mut result = DeletableTopicResult::default()
            .with_name(name.clone())
            .with_topic_id(*id);
        let outcome = found.and_then(|topic| {
            (result.name, result.topic_id) = (Some(TopicName(text(&topic.name))), topic.id);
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

fn find<'a>(
    caller: &Caller<'_>,
    view: &'a View,
    (name, id): &ClientRequest,
) -> Result<&'a Topic, Failure> {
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
