//! Reads Java's `.properties` format as people and their editors save it.
//!
//! Beyond what Java reads: UTF-8 and UTF-16, byte-order marks, spaces after a continuing
//! backslash, and `;` or `//` comment lines. A value is never cut at `#` here, because only its
//! setting knows whether it is free text. Errors never repeat the file's text.

const BAD_ESCAPE: &str = "\\u needs four hex digits; write a backslash as \\\\";
const LONE_SURROGATE: &str = "a \\u escape is half of a surrogate pair, without the other half";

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
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n");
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
        check_decoded(&joined).map_err(bad)?;
        let (key, value) = split(&joined);
        let read = |text| unescape(text).map_err(bad);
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
    unescape(joined.trim())
}

/// Refuses text in which the decoder marked bytes that it couldn't read. Comments aren't checked,
/// so that an accent from another encoding does no harm there.
pub(super) fn check_decoded(text: &str) -> Result<(), &'static str> {
    if text.contains('\0') {
        return Err("this is not a text file; save it as UTF-8");
    }
    if text.contains(char::REPLACEMENT_CHARACTER) {
        return Err("this line has a character that can't be decoded; save the file as UTF-8");
    }
    Ok(())
}

fn is_continued(line: &str) -> bool {
    line.chars().rev().take_while(|&c| c == '\\').count() % 2 == 1
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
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

fn unescape(text: &str) -> Result<String, &'static str> {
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
                    let mut digit = || {
                        chars
                            .next()
                            .and_then(|it| it.to_digit(16))
                            .ok_or(BAD_ESCAPE)
                    };
                    units.push((digit()? << 12 | digit()? << 8 | digit()? << 4 | digit()?) as u16);
                    continue;
                }
                other => other.unwrap_or(c),
            };
        }
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    String::from_utf16(&units).map_err(|_| LONE_SURROGATE)
}
