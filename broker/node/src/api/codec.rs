//! Turns a request's bytes into `kafka-protocol`'s types, and those into a reply.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};
use penstock_metadata::MAX_NAME_LENGTH;
use penstock_protocol::{Head, encode_response};

use crate::connection::{Closing, Reply};
use crate::failure::Failure;

/// Refuses a name that no topic can have, before it is hashed once for each partition.
pub(super) fn check_names<'a>(
    mut names: impl Iterator<Item = &'a TopicName>,
) -> Result<(), Closing> {
    match names.find(|name| name.len() > MAX_NAME_LENGTH) {
        Some(name) => Err(Closing::BadRequest(format!(
            "a topic name has {} bytes",
            name.len()
        ))),
        None => Ok(()),
    }
}

pub(super) fn decode<R: Decodable>(head: &Head, mut body: Bytes) -> Result<R, Closing> {
    R::decode(&mut body, head.version)
        .map_err(|cause| Closing::BadRequest(format!("malformed {:?} request: {cause}", head.api)))
}

pub(super) fn encode<R: Encodable + HeaderVersion, F>(head: &Head, response: &R) -> Reply<F> {
    let mut frame = BytesMut::with_capacity(128);
    match encode_response(&mut frame, head, response) {
        Ok(()) => Reply::Bytes(frame.freeze()),
        Err(cause) => Reply::Close(Closing::BadRequest(format!(
            "can't answer {:?}: {cause}",
            head.api
        ))),
    }
}

pub(super) fn text(text: &str) -> StrBytes {
    text.to_owned().into()
}

/// The error code and the message of a reply.
pub(super) fn error_fields<T>(result: &Result<T, Failure>) -> (i16, Option<StrBytes>) {
    (result.as_ref().err()).map_or((0, None), |failure| (failure.code(), failure.message()))
}
