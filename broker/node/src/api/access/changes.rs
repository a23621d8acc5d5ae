//! Validates and commits changes to ACLs, users and quotas.

use penstock_metadata::{AccessChange, Command};

use crate::api::caller::Caller;
use crate::env::Env;
use crate::failure::Failure;

/// The changes that one item of a request comes to.
pub(super) type Planned = Result<Vec<AccessChange>, Failure>;

/// Commits the items that haven't failed, as one command. If that fails, so do they.
pub(super) async fn commit<E: Env>(
    caller: &Caller<'_, E>,
    mut items: Vec<Planned>,
) -> Vec<Planned> {
    let changes = Vec::from_iter(items.iter().flatten().flatten().cloned());
    if !changes.is_empty()
        && let Err(failure) = caller.context.commit(Command::ChangeAccess(changes)).await
    {
        for item in items.iter_mut().filter(|item| item.is_ok()) {
            *item = Err(failure.clone());
        }
    }
    items
}

pub(super) fn invalid(reason: &str) -> Failure {
    Failure::InvalidRequest(reason.to_owned())
}

/// Refuses a name that is empty or very long, so that every version of every reply can carry it.
pub(super) fn check_name(name: &str) -> Result<(), Failure> {
    match name.len() {
        1..=4096 => Ok(()),
        _ => Err(invalid("A name must have from 1 to 4096 bytes.")),
    }
}
