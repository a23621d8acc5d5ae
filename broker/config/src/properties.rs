//! Reads Java's `.properties` format as people and their editors save it.
//!
//! Beyond what Java reads: UTF-8 and UTF-16, byte-order marks, spaces after a continuing
//! backslash, and `;` or `//` comment lines. A value is never cut at `#` here, because only its
//! setting knows whether it is free text. Errors never repeat the file's text.

const BAD_ESCAPE: &str = "\\u needs four hex digits; write a backslash as \\\\";

/// One key and value, with the line on which it starts.
#[derive(Debug)]
pub(super) struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
    /// The value before its escapes were read.
    pub written: String,
}

/// A line that can't be read.
#[derive(Debug)]
pub(super) struct BadLine {
    pub line: usize,
    pub cause: &'static str,
}

pub(super) fn parse(bytes: &[u8]) -> Result<Vec<Property>, BadLine> {
    let text = decode(bytes).replace("\r\n", "\n");
    let mut lines = (1..).zip(
        text.split(['\n', '\r'])
            .map(|line| line.trim_matches(is_blank)),
    );
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!', ';']) || first.starts_with("//") {
            continue;
        }
        let mut joined = first.to_owned();
        while is_continued(&joined) {
            joined.pop();
            joined.extend(lines.next().map(|(_, next)| next));
        }
        let bad = |cause| BadLine { line, cause };
        if joined.contains('\0') {
            return Err(bad("this is not a text file; save it as UTF-8"));
        }
        let (key, value) = split(&joined);
        let read = |text| unescape(text).ok_or(bad(BAD_ESCAPE));
        properties.push(Property {
            line,
            key: read(key)?,
            value: read(value)?,
            written: value.to_owned(),
        });
    }
    Ok(properties)
}

/// Reads a value on its own, with its escapes and continued lines. Other line ends are kept.
pub(super) fn value(written: &str) -> Result<String, &'static str> {
    let mut joined = String::new();
    for line in written.lines().map(|line| line.trim_matches(is_blank)) {
        joined.push_str(line);
        if is_continued(line) {
            joined.pop();
        } else {
            joined.push('\n');
        }
    }
    unescape(joined.trim()).ok_or(BAD_ESCAPE)
}

fn is_continued(line: &str) -> bool {
    line.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

/// UTF-16 by its mark, else UTF-8, else Java's own Latin-1.
pub(super) fn decode(bytes: &[u8]) -> String {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = rest.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => match str::from_utf8(rest) {
            Ok(text) => text.to_owned(),
            Err(_) => rest.iter().copied().map(char::from).collect(),
        },
    }
}

/// The key ends at the first `=`, `:` or space that isn't escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    let value = rest.strip_prefix(['=', ':']).unwrap_or(rest);
    (key, value.trim_matches(is_blank))
}

fn unescape(text: &str) -> Option<String> {
    // Escapes count in UTF-16 units: two of them can make one character.
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(mut c) = chars.next() {
        if c == '\\' {
            c = match chars.next() {
                Some('t') => '\t',
                Some('n') => '\n',
                Some('r') => '\r',
                Some('f') => '\x0c',
                Some('u') => {
                    let mut digit = || Some(chars.next()?.to_digit(16)? as u16);
                    units.push(digit()? << 12 | digit()? << 8 | digit()? << 4 | digit()?);
                    continue;
                }
                other => other.unwrap_or(c),
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}
