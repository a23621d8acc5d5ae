//! Writes single values for people to read.

use std::fmt::{Display, Write};

/// The text on one line, with control characters and bytes that aren't UTF-8 spelt out.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            match letter {
                _ if !letter.is_control() => text.push(letter),
                '\0'..='\x7f' => text.extend((letter as u8).escape_ascii().map(char::from)),
                _ => text.extend(letter.escape_unicode()),
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// A value that may be unknown.
pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// `1,2,3`, or a dash for none.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

/// `1 topic`, `2 topics`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

pub fn size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).to_string()
}
