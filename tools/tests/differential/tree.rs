//! Reads any message into a tree, by way of its `Debug` text, so that one comparison serves all.
//!
//! A struct becomes an object and a list an array. `Some` is dropped. Every other value stays as it
//! was printed, quotes and all, except that fetched records become their batches.

use std::fmt::Debug;

use serde_json::{Map, Value};

use crate::batch::{Batch, CONTROL, LOG_APPEND_TIME};

pub fn of(message: &impl Debug) -> Value {
    let printed = format!("{message:?}");
    let mut rest = printed.as_str();
    let tree = value(&mut rest);
    assert_eq!(rest, "", "cannot read {printed}");
    tree
}

fn skip(rest: &mut &str, prefix: &str) -> bool {
    let after = rest.strip_prefix(prefix);
    after.map(|after| *rest = after).is_some()
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let (taken, after) = rest.split_at(length);
    *rest = after;
    taken
}

fn value(rest: &mut &str) -> Value {
    if rest.starts_with('"') || rest.starts_with("b\"") {
        let (mut end, bytes) = (rest.find('"').unwrap() + 1, rest.as_bytes());
        while bytes[end] != b'"' {
            end += if bytes[end] == b'\\' { 2 } else { 1 };
        }
        take(rest, end + 1).into()
    } else if skip(rest, "Some(") {
        list(rest, ")").remove(0)
    } else if skip(rest, "[") {
        list(rest, "]").into()
    } else if skip(rest, "(") {
        list(rest, ")").into()
    } else if skip(rest, "{") {
        fields(rest, "}")
    } else {
        let word = take(rest, rest.find([' ', ',', ')', ']']).unwrap_or(rest.len()));
        match skip(rest, " { ") {
            true => fields(rest, " }"),
            false => word.into(),
        }
    }
}

fn list(rest: &mut &str, end: &str) -> Vec<Value> {
    let mut items = Vec::new();
    while !skip(rest, end) {
        items.push(value(rest));
        skip(rest, ", ");
    }
    items
}

fn fields(rest: &mut &str, end: &str) -> Value {
    let mut fields = Map::new();
    while !skip(rest, end) {
        let name = take(rest, rest.find(": ").unwrap());
        skip(rest, ": ");
        let field = match value(rest) {
            Value::String(bytes) if name == "records" && bytes != "None" => batches(&bytes),
            field => field,
        };
        fields.insert(name.to_owned(), field);
        skip(rest, ", ");
    }
    fields.into()
}

/// The whole batches in a printed byte string, less the times that a broker gave them.
fn batches(printed: &str) -> Value {
    let (mut rest, mut bytes) = (&printed[2..printed.len() - 1], Vec::new());
    while !rest.is_empty() {
        let is_escaped = skip(&mut rest, "\\");
        bytes.push(match (is_escaped, take(&mut rest, 1)) {
            (true, "x") => u8::from_str_radix(take(&mut rest, 2), 16).unwrap(),
            (true, "n") => b'\n',
            (true, "r") => b'\r',
            (true, "t") => b'\t',
            (true, "0") => 0,
            (_, letter) => letter.as_bytes()[0],
        });
    }
    let mut batches = Batch::decode_all(&bytes.into());
    for batch in &mut batches {
        if batch.flags & (CONTROL | LOG_APPEND_TIME) != 0 {
            (batch.base_timestamp, batch.max_timestamp) = (0, 0);
        }
    }
    of(&batches)
}
