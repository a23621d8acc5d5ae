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

/// A spreadsheet would run a field that starts like a formula, even a quoted one.
pub(crate) fn csv_text(text: &str) -> String {
    let text = printable(text);
    let guard = if text.trim_start().starts_with(['=', '+', '-', '@']) {
        "'"
    } else {
        ""
    };
    format!("\"{guard}{}\"", text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(
            escaped("<b a=\"'\">&\n"),
            "&lt;b a=&quot;&#39;&quot;&gt;&amp; "
        );
        assert_eq!(markdown("a|b\n<i>"), "a\\|b \\<i\\>");
        assert_eq!(csv_text("a=\"1\",\r\nb"), "\"a=\"\"1\"\",  b\"");
        for formula in ["=1+1", "+1", "-1", "@SUM(A1)", " =1"] {
            assert_eq!(csv_text(formula), format!("\"'{formula}\""));
        }
    }
}
