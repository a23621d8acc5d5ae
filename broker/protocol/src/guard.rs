//! The request guard: walks a frame against its layout before anything decodes it.
//!
//! `kafka-protocol` allocates from the array counts on the wire, so a few bytes could ask for
//! gigabytes. The body of a frame that passes the guard decodes without error, into no more
//! elements than the caller allowed. The guard itself allocates nothing, never panics, and
//! recurses only as deep as the layout.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use kafka_protocol::messages::ApiKey;

use crate::layout::{Field, Kind, REQUESTS, ServedApi};

/// Kafka's limit, which the compact encoding alone would not impose.
const MAX_STRING_BYTES: usize = i16::MAX as usize;
/// The client id follows the key, the version and the correlation id.
const CLIENT_ID_START: usize = 8;
const TAGGED_FIELDS: &str = "tagged fields";

/// What the header of a well-formed request says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// Which request this is.
    pub api: ApiKey,
    /// The same request as `api`, in a type that can be matched without a wildcard arm.
    pub served: ServedApi,
    /// The version of the request, and so of its response.
    pub version: i16,
    /// The client's number for the request, which the response repeats.
    pub correlation_id: i32,
    /// Where in the frame the body starts.
    pub body_start: usize,
    /// Whether this version has compact lengths and tagged fields.
    pub flexible: bool,
}

impl Head {
    /// The client id in `frame`, the request that this head came from.
    ///
    /// A null id reads as empty, and bytes that are not UTF-8 as replacement characters.
    pub fn client_id<'a>(&self, frame: &'a [u8]) -> Cow<'a, str> {
        let id = frame
            .get(CLIENT_ID_START..self.body_start)
            .and_then(<[u8]>::split_first_chunk)
            .and_then(|(length, rest)| {
                rest.get(..usize::try_from(i16::from_be_bytes(*length)).ok()?)
            });
        String::from_utf8_lossy(id.unwrap_or_default())
    }
}

/// Why a frame must not be decoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GuardError {
    /// The key is not that of a request in [`served`].
    #[error("API key {key} is not served")]
    UnsupportedApi {
        /// The key that was sent.
        key: i16,
    },
    /// The request is served, but not at this version.
    #[error("version {version} of {api:?} is not served")]
    UnsupportedVersion {
        /// Which request this is.
        api: ApiKey,
        /// The version that was sent.
        version: i16,
        /// Needed because ApiVersions is answered even at a version that isn't served.
        correlation_id: i32,
    },
    /// The frame ends before a field does.
    #[error("the request ends inside `{field}`")]
    Truncated {
        /// The field that was being read.
        field: &'static str,
    },
    /// A count promises more elements than there are bytes left.
    #[error("`{field}` claims {count} elements with {bytes_left} bytes left")]
    ImpossibleCount {
        /// The array that was being read.
        field: &'static str,
        /// The count that was sent.
        count: usize,
        /// The bytes after the count.
        bytes_left: usize,
    },
    /// Array elements and tagged fields together are over the limit.
    #[error("the request has more than {max_elements} elements")]
    TooManyElements {
        /// The limit that was given.
        max_elements: usize,
    },
    /// A field breaks the rules of its encoding.
    #[error("`{field}` {problem}")]
    Malformed {
        /// The field that was being read.
        field: &'static str,
        /// The rule that it breaks, in words.
        problem: &'static str,
    },
}

/// The requests and versions that [`guard`] lets through.
pub fn served() -> impl Iterator<Item = (ApiKey, RangeInclusive<i16>)> {
    REQUESTS
        .iter()
        .map(|layout| (layout.api, layout.versions.clone()))
}

/// Checks that `frame`, a request less its size prefix, is safe to decode from
/// [`Head::body_start`] on.
///
/// `max_elements` bounds the elements of all arrays and all tagged fields together. As in Kafka,
/// bytes after the body are ignored and the client id need not be UTF-8.
pub fn guard(frame: &[u8], max_elements: usize) -> Result<Head, GuardError> {
    let mut walk = Walk {
        rest: frame,
        version: 0,
        flexible: false,
        elements_left: max_elements,
        max_elements,
    };
    let key = i16::from_be_bytes(walk.number("request_api_key")?);
    let version = i16::from_be_bytes(walk.number("request_api_version")?);
    let correlation_id = i32::from_be_bytes(walk.number("correlation_id")?);
    let layout = REQUESTS
        .iter()
        .find(|layout| layout.api as i16 == key)
        .ok_or(GuardError::UnsupportedApi { key })?;
    let api = layout.api;
    if !layout.versions.contains(&version) {
        return Err(GuardError::UnsupportedVersion {
            api,
            version,
            correlation_id,
        });
    }

    // The client id keeps its two-byte length in flexible versions.
    let client_id_bytes = walk.string_length("client_id")?;
    walk.take("client_id", client_id_bytes.unwrap_or(0))?;
    walk.version = version;
    walk.flexible = api.request_header_version(version) >= 2;
    walk.tagged_fields(&[])?;

    let body_start = frame.len() - walk.rest.len();
    walk.structure(layout.body)?;
    Ok(Head {
        api,
        served: layout.served,
        version,
        correlation_id,
        body_start,
        flexible: walk.flexible,
    })
}

/// A cursor that steps over a frame's fields without decoding them.
struct Walk<'a> {
    rest: &'a [u8],
    version: i16,
    flexible: bool,
    elements_left: usize,
    max_elements: usize,
}

impl<'a> Walk<'a> {
    fn structure(&mut self, fields: &[Field]) -> Result<(), GuardError> {
        for field in fields {
            if field.tag.is_none() && field.is_in(self.version) {
                self.value(field.name, &field.kind)?;
            }
        }
        self.tagged_fields(fields)
    }

    fn value(&mut self, field: &'static str, kind: &Kind) -> Result<(), GuardError> {
        let length = match kind {
            Kind::Fixed(bytes) => return self.take(field, *bytes).map(drop),
            Kind::Struct(fields) => return self.structure(fields),
            Kind::String | Kind::NullableString => self.string_length(field)?,
            Kind::Bytes | Kind::NullableBytes | Kind::Array(_) | Kind::NullableArray(_) => {
                self.length(field)?
            }
        };
        match (kind, length) {
            (Kind::String | Kind::Bytes | Kind::Array(_), None) => {
                Err(malformed(field, "must not be null"))
            }
            (_, None) => Ok(()),
            (Kind::String | Kind::NullableString, Some(bytes)) => self.text(field, bytes),
            (Kind::Array(element) | Kind::NullableArray(element), Some(count)) => {
                self.spend(field, count)?;
                (0..count).try_for_each(|_| self.value(field, element))
            }
            (_, Some(bytes)) => self.take(field, bytes).map(drop),
        }
    }

    fn text(&mut self, field: &'static str, bytes: usize) -> Result<(), GuardError> {
        if bytes > MAX_STRING_BYTES {
            return Err(malformed(field, "is longer than 32767 bytes"));
        }
        match str::from_utf8(self.take(field, bytes)?) {
            Ok(_) => Ok(()),
            Err(_) => Err(malformed(field, "is not UTF-8")),
        }
    }

    fn tagged_fields(&mut self, fields: &[Field]) -> Result<(), GuardError> {
        if !self.flexible {
            return Ok(());
        }
        let count = self.varint(TAGGED_FIELDS)? as usize;
        self.spend(TAGGED_FIELDS, count)?;
        for _ in 0..count {
            let tag = self.varint(TAGGED_FIELDS)?;
            let bytes = self.varint(TAGGED_FIELDS)? as usize;
            let content = self.take(TAGGED_FIELDS, bytes)?;
            if let Some(known) = fields.iter().find(|field| field.tag == Some(tag)) {
                self.known_tag(known, content)?;
            }
        }
        Ok(())
    }

    /// The decoder goes on from where a known tag's value ends, and the guard from where its size
    /// says. Unless those agree, the two would read different requests.
    fn known_tag(&mut self, field: &Field, content: &'a [u8]) -> Result<(), GuardError> {
        if !field.is_in(self.version) {
            return Err(malformed(field.name, "does not exist in this version"));
        }
        let after = std::mem::replace(&mut self.rest, content);
        self.value(field.name, &field.kind)?;
        if !self.rest.is_empty() {
            return Err(malformed(field.name, "is shorter than its tag says"));
        }
        self.rest = after;
        Ok(())
    }

    /// Accounts for `count` elements, each of which takes at least a byte.
    fn spend(&mut self, field: &'static str, count: usize) -> Result<(), GuardError> {
        let bytes_left = self.rest.len();
        if count > bytes_left {
            return Err(GuardError::ImpossibleCount {
                field,
                count,
                bytes_left,
            });
        }
        let max_elements = self.max_elements;
        self.elements_left = self
            .elements_left
            .checked_sub(count)
            .ok_or(GuardError::TooManyElements { max_elements })?;
        Ok(())
    }

    /// The length of a string, or `None` for null.
    fn string_length(&mut self, field: &'static str) -> Result<Option<usize>, GuardError> {
        if self.flexible {
            return self.length(field);
        }
        signed_length(field, i16::from_be_bytes(self.number(field)?).into())
    }

    /// The length of an array or of bytes, or `None` for null.
    fn length(&mut self, field: &'static str) -> Result<Option<usize>, GuardError> {
        if self.flexible {
            return Ok((self.varint(field)? as usize).checked_sub(1));
        }
        signed_length(field, i32::from_be_bytes(self.number(field)?))
    }

    fn varint(&mut self, field: &'static str) -> Result<u32, GuardError> {
        let mut value = 0;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.number(field)?;
            if shift == 28 && byte > 0x0f {
                break;
            }
            value |= u32::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(malformed(field, "has a varint of more than 32 bits"))
    }

    fn number<const N: usize>(&mut self, field: &'static str) -> Result<[u8; N], GuardError> {
        let (number, rest) = self
            .rest
            .split_first_chunk()
            .ok_or(GuardError::Truncated { field })?;
        self.rest = rest;
        Ok(*number)
    }

    fn take(&mut self, field: &'static str, bytes: usize) -> Result<&'a [u8], GuardError> {
        self.rest
            .split_off(..bytes)
            .ok_or(GuardError::Truncated { field })
    }
}

fn signed_length(field: &'static str, length: i32) -> Result<Option<usize>, GuardError> {
    match length {
        0.. => Ok(Some(length as usize)),
        -1 => Ok(None),
        _ => Err(malformed(field, "has a negative length")),
    }
}

fn malformed(field: &'static str, problem: &'static str) -> GuardError {
    GuardError::Malformed { field, problem }
}
