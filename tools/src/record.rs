//! Records as `consume` and `log dump` print them, and as `produce` reads them.
//!
//! The JSON loses nothing: a key, value or header that isn't UTF-8 appears as `{"base64": "..."}`.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use penstock_engine::format::Record;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::terminal::{escaped, list};

/// The most that one batch may take up in memory.
pub const MAX_DECOMPRESSED_BYTES: usize = 1 << 30;

#[derive(Default, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Line<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub topic: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Data<'a>>,
    /// It may be null but not missing, so that no slip deletes a key.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data<'a>>,
    #[serde(default)]
    pub headers: Vec<Header<'a>>,
}

#[derive(Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Header<'a> {
    pub key: Data<'a>,
    pub value: Option<Data<'a>>,
}

pub struct Data<'a>(pub Cow<'a, [u8]>);

impl<'a> From<&'a [u8]> for Data<'a> {
    fn from(bytes: &'a [u8]) -> Data<'a> {
        Data(bytes.into())
    }
}

impl<'a> From<Record<'a>> for Line<'a> {
    fn from(record: Record<'a>) -> Line<'a> {
        let headers = record.headers().map(|(key, value)| Header {
            key: key.into(),
            value: value.map(Data::from),
        });
        Line {
            offset: Some(record.offset.0),
            timestamp: Some(record.timestamp),
            key: record.key.map(Data::from),
            value: record.value.map(Data::from),
            headers: headers.collect(),
            ..Line::default()
        }
    }
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, deny_unknown_fields)]
#[serde(expecting = r#"expected a string, or {"base64": "..."}"#)]
enum Written<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl Serialize for Data<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let written = match str::from_utf8(&self.0) {
            Ok(text) => Written::Text(text.into()),
            Err(_) => Written::Binary {
                base64: STANDARD.encode(&self.0),
            },
        };
        written.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Data<'_> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let bytes = match Written::deserialize(deserializer)? {
            Written::Text(text) => text.into_owned().into_bytes(),
            Written::Binary { base64 } => STANDARD
                .decode(base64)
                .map_err(|cause| D::Error::custom(format!("bad base64: {cause}")))?,
        };
        Ok(Data(bytes.into()))
    }
}

/// A key or value, for people.
pub fn nullable(bytes: Option<&[u8]>) -> String {
    escaped(bytes.unwrap_or(b"null"))
}

/// A record's headers, for people.
pub fn headers(record: Record) -> String {
    list((record.headers()).map(|(key, value)| format!("{}={}", escaped(key), nullable(value))))
}
