//! The requests that administer ACLs, users and quotas. Each first catches up with the quorum.

mod acls;
mod quotas;
mod users;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use penstock_metadata::{AccessChange, Command};
use penstock_protocol::Head;

use super::{Caller, decode, encode};
use crate::connection::{Closing, Reply};
use crate::failure::Failure;

pub(super) fn serves(api: ApiKey) -> bool {
    use ApiKey::*;
    matches!(
        api,
        CreateAcls
            | DescribeAcls
            | DeleteAcls
            | DescribeUserScramCredentials
            | AlterUserScramCredentials
            | DescribeClientQuotas
            | AlterClientQuotas
    )
}

pub(super) async fn handle(
    caller: &Caller<'_>,
    head: &Head,
    body: Bytes,
) -> Result<Reply, Closing> {
    macro_rules! answer {
        ($handler:path) => {
            encode(head, &$handler(caller, decode(head, body)?).await)
        };
    }
    Ok(match head.api {
        ApiKey::CreateAcls => answer!(acls::create),
        ApiKey::DescribeAcls => answer!(acls::describe),
        ApiKey::DeleteAcls => answer!(acls::delete),
        ApiKey::DescribeUserScramCredentials => answer!(users::describe),
        ApiKey::AlterUserScramCredentials => answer!(users::alter),
        ApiKey::DescribeClientQuotas => answer!(quotas::describe),
        ApiKey::AlterClientQuotas => answer!(quotas::alter),
        other => unreachable!("{other:?} is no request about access"),
    })
}

/// The changes that one item of a request comes to.
type Planned = Result<Vec<AccessChange>, Failure>;

/// Commits the items that haven't failed, as one command. If that fails, so do they.
async fn commit(caller: &Caller<'_>, mut items: Vec<Planned>) -> Vec<Planned> {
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

fn invalid(reason: &str) -> Failure {
    Failure::InvalidRequest(reason.to_owned())
}

/// Every version of every reply can carry a name that passes this.
fn check_name(name: &str) -> Result<(), Failure> {
    match name.len() {
        1..=4096 => Ok(()),
        _ => Err(invalid("A name must have from 1 to 4096 bytes.")),
    }
}
