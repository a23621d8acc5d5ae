//! ListTransactions and DescribeTransactions.

use std::collections::HashSet;

use kafka_protocol::messages::describe_transactions_response::{self, TopicData};
use kafka_protocol::messages::{
    ListTransactionsRequest, ProducerId, TopicName, TransactionalId, list_transactions_response,
};
use kafka_protocol::protocol::StrBytes;
use regex::{Regex, RegexBuilder};

use super::entry::{Entry, State};

const MAX_PATTERN_BYTES: usize = 4096;
const MAX_COMPILED_BYTES: usize = 256 << 10;
/// Kafka's other states. A filter may name them, but no id is ever in them here.
const UNUSED_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

/// Which ids a listing shows. Each part that is given must match.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    states: Option<Vec<State>>,
    producer_ids: std::sync::Arc<HashSet<i64>>,
    longer_than_ms: Option<i64>,
    pattern: Option<Regex>,
}

impl Filter {
    /// Gives `None` if the pattern is no regular expression, or too large.
    pub fn new(request: &ListTransactionsRequest) -> Option<Filter> {
        let named = |name| request.state_filters.iter().any(|it| it.as_str() == name);
        let states = State::ALL.into_iter().filter(|(_, name)| named(*name));
        let compile = |pattern: &str| {
            let mut builder = RegexBuilder::new(pattern);
            builder.size_limit(MAX_COMPILED_BYTES).build().ok()
        };
        let pattern = match request.transactional_id_pattern.as_deref() {
            None | Some("") => None,
            Some(pattern) if pattern.len() > MAX_PATTERN_BYTES => return None,
            // Compile the pattern alone first, since `a)(b` would be valid once it is wrapped.
            Some(pattern) => Some(compile(pattern).and(compile(&format!("^(?:{pattern})$")))?),
        };
        let producer_ids = request.producer_id_filters.iter().map(|id| id.0);
        Some(Filter {
            states: (!request.state_filters.is_empty())
                .then(|| states.map(|(state, _)| state).collect()),
            producer_ids: producer_ids.collect::<HashSet<_>>().into(),
            longer_than_ms: Some(request.duration_filter).filter(|ms| *ms >= 0),
            pattern,
        })
    }

    pub fn knows_state(name: &str) -> bool {
        State::ALL.iter().any(|(_, known)| *known == name) || UNUSED_STATES.contains(&name)
    }

    pub(super) fn accepts(&self, id: &str, entry: &Entry, now_ms: i64) -> bool {
        let age_ms = now_ms.saturating_sub(entry.start_ms);
        (self.states.as_ref()).is_none_or(|states| states.contains(&entry.state))
            && (self.producer_ids.is_empty() || self.producer_ids.contains(&entry.producer.id))
            && self.longer_than_ms.is_none_or(|ms| age_ms > ms)
            && (self.pattern.as_ref()).is_none_or(|pattern| pattern.is_match(id))
    }
}

fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub(super) fn list(id: &str, entry: &Entry) -> list_transactions_response::TransactionState {
    list_transactions_response::TransactionState::default()
        .with_transactional_id(TransactionalId(text(id)))
        .with_producer_id(ProducerId(entry.producer.id))
        .with_transaction_state(entry.state.name().into())
}

pub(super) fn describe(entry: &Entry) -> describe_transactions_response::TransactionState {
    let topics = entry.partitions.iter().map(|(topic, indexes)| {
        TopicData::default()
            .with_topic(TopicName(text(topic)))
            .with_partitions(indexes.iter().copied().collect())
    });
    describe_transactions_response::TransactionState::default()
        .with_transaction_state(entry.state.name().into())
        .with_transaction_timeout_ms(entry.timeout_ms)
        .with_transaction_start_time_ms(entry.start_ms)
        .with_producer_id(ProducerId(entry.producer.id))
        .with_producer_epoch(entry.producer.epoch)
        .with_topics(topics.collect())
}
