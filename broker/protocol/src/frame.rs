//! Frames without I/O: a four-byte size, a header and a body.
//!
//! An encoder appends one whole frame or, on an error, leaves its buffer as it was.

use std::error::Error;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::guard::Head;

const PREFIX_BYTES: usize = 4;

/// Why a frame could not be written or read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum FrameError {
    /// The message does not fit the version that was asked for.
    #[error("cannot encode the message: {0}")]
    Encode(Box<dyn Error + Send + Sync>),
    /// The bytes are not the message that was expected.
    #[error("cannot decode the response: {0}")]
    Decode(Box<dyn Error + Send + Sync>),
    /// The size prefix is negative, or the message is too long to have one.
    #[error("a frame cannot be {0} bytes long")]
    Size(i64),
}

/// Appends a request to `out`, with its size prefix and header.
pub fn encode_request<R: Request>(
    out: &mut BytesMut,
    version: i16,
    correlation_id: i32,
    client_id: &str,
    request: &R,
) -> Result<(), FrameError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_string(client_id.to_owned())));
    encode_frame(out, &header, version, request)
}

/// Appends the response to the request that `head` describes, with its size prefix and header.
pub fn encode_response<R: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    head: &Head,
    response: &R,
) -> Result<(), FrameError> {
    let header = ResponseHeader::default().with_correlation_id(head.correlation_id);
    encode_frame(out, &header, head.version, response)
}

fn encode_frame<B: Encodable + HeaderVersion>(
    out: &mut BytesMut,
    header: &impl Encodable,
    version: i16,
    body: &B,
) -> Result<(), FrameError> {
    let start = out.len();
    out.put_i32(0);
    let size = header
        .encode(out, B::header_version(version))
        .and_then(|()| body.encode(out, version))
        .map_err(|cause| FrameError::Encode(cause.into()))
        .and_then(|()| {
            let size = out.len() - start - PREFIX_BYTES;
            i32::try_from(size).map_err(|_| FrameError::Size(size as i64))
        })
        .inspect_err(|_| out.truncate(start))?;
    out[start..start + PREFIX_BYTES].copy_from_slice(&size.to_be_bytes());
    Ok(())
}

/// Takes the first frame off `buf`, less its size prefix, once all of it has arrived.
///
/// The size prefix isn't trusted, so no memory is reserved for the size that it claims.
pub fn split_frame(buf: &mut BytesMut) -> Result<Option<Bytes>, FrameError> {
    let Some(prefix) = buf.first_chunk::<PREFIX_BYTES>() else {
        return Ok(None);
    };
    let size = i32::from_be_bytes(*prefix);
    let size = usize::try_from(size).map_err(|_| FrameError::Size(size.into()))?;
    if buf.len() - PREFIX_BYTES < size {
        return Ok(None);
    }
    buf.advance(PREFIX_BYTES);
    Ok(Some(buf.split_to(size).freeze()))
}

/// Decodes a frame from [`split_frame`] as the response to an `R`, and gives its correlation id.
///
/// The frame must hold the response and nothing more. Responses pass no guard: the broker's
/// array counts are trusted.
pub fn decode_response<R: Request>(
    mut frame: Bytes,
    version: i16,
) -> Result<(i32, R::Response), FrameError> {
    let header = ResponseHeader::decode(&mut frame, R::Response::header_version(version))
        .map_err(|cause| FrameError::Decode(cause.into()))?;
    let response = R::Response::decode(&mut frame, version)
        .map_err(|cause| FrameError::Decode(cause.into()))?;
    if !frame.is_empty() {
        let cause = format!("{} bytes follow its end", frame.len());
        return Err(FrameError::Decode(cause.into()));
    }
    Ok((header.correlation_id, response))
}
