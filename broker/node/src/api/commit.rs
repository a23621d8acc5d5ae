//! Commits a request's items to the metadata quorum as one command, with an outcome for each.

use penstock_metadata::{Command, Outcome};

use crate::context::Context;
use crate::env::Env;
use crate::failure::Failure;

/// Commits a command about `count` topics, and gives the outcome for each.
pub(super) async fn commit_each<E: Env>(
    context: &Context<E>,
    count: usize,
    command: Command,
) -> Vec<Result<(), Failure>> {
    if count == 0 {
        return Vec::new();
    }
    match context.commit(command).await {
        Ok(Outcome::Topics(outcomes)) => outcomes.into_iter().map(|outcome| Ok(outcome?)).collect(),
        Ok(other) => unreachable!("a command about topics came to {other:?}"),
        Err(failure) => vec![Err(failure); count],
    }
}

/// Commits the items that haven't failed already, as one command, and gives each one's outcome.
pub(super) async fn commit_valid<E: Env, T>(
    context: &Context<E>,
    items: Vec<Result<T, Failure>>,
    command: impl FnOnce(Vec<T>) -> Command,
) -> Vec<Result<(), Failure>> {
    let mut valid = Vec::new();
    let items = items.into_iter().map(|item| item.map(|it| valid.push(it)));
    let mut results = Vec::from_iter(items);
    if valid.is_empty() {
        return results;
    }
    let outcomes = commit_each(context, valid.len(), command(valid)).await;
    for (result, outcome) in results.iter_mut().filter(|it| it.is_ok()).zip(outcomes) {
        *result = outcome;
    }
    results
}
