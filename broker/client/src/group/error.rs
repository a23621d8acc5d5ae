//! The ways in which a call on a group fails.

use kafka_protocol::ResponseError;

use crate::router::{ErrorKind, RequestError};

/// Why a call on a [`Group`](crate::Group) failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GroupError {
    /// The assignment is ending or has ended: stop reading, and call
    /// [`Group::join`](crate::Group::join).
    #[error("the member must join the group again: {0}")]
    Rejoin(ResponseError),
    /// Any other error code, or one that lasted for longer than the group's patience.
    #[error("the broker refused: {0}")]
    Refused(ResponseError),
    /// No coordinator could be reached within the group's patience, or one broke the protocol.
    #[error(transparent)]
    Client(RequestError),
    /// The group's leader sent bytes that are not an assignment.
    #[error("the group's leader sent a malformed assignment")]
    MalformedAssignment,
}

impl From<RequestError> for GroupError {
    fn from(error: RequestError) -> GroupError {
        match error.kind() {
            ErrorKind::Refused(code) => GroupError::Refused(code),
            _ => GroupError::Client(error),
        }
    }
}

/// Turns an error code into a result.
pub(super) fn check(code: i16) -> Result<(), GroupError> {
    use ResponseError::{IllegalGeneration, RebalanceInProgress, UnknownMemberId};
    match ResponseError::try_from_code(code) {
        None => Ok(()),
        Some(error @ (IllegalGeneration | RebalanceInProgress | UnknownMemberId)) => {
            Err(GroupError::Rejoin(error))
        }
        Some(error) => Err(GroupError::Refused(error)),
    }
}
