//! Puts text into HTML, SVG, Markdown and CSV so that it stays text.

use super::table::printable;

/// For an element's content or a quoted attribute, in HTML or SVG.
pub(crate) fn escaped(text: &str) -> String {
    (printable(text).replace('&', "&amp;").replace('<', "&lt;"))
        .replace('>', "&gt;")
        .replace('"', "&quot;")
        .replace('\'', "&#39;")
}

pub(crate) fn markdown(text: &str) -> String {
    let mut safe = String::new();
    for character in printable(text).chars() {
        if "\\`*_[]<>|&".contains(character) {
            safe.push('\\');
        }
        safe.push(character);
    }
    safe
}
