//! Parses the options that take `KEY=VALUE`.

/// Reads `KEY=VALUE`.
pub fn setting(text: &str) -> Result<(String, String), &'static str> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => Ok((key.trim().into(), value.into())),
        _ => Err("expected KEY=VALUE"),
    }
}
