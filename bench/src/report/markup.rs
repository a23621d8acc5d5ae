//! Keeps text from being read as markup. In HTML and SVG, `maud` escapes all that it is given.

use maud::Markup;

use super::table::printable;

/// The contents of an HTML or SVG file. XML allows no control characters, even escaped.
pub(crate) fn document(markup: Markup) -> String {
    let lines = markup.0.lines().map(|line| printable(line) + "\n");
    lines.collect()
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        let text = "<b a=\"'\">&\x1b";
        let escaped = "&lt;b a=&quot;'&quot;&gt;&amp; ";
        assert_eq!(
            document(maud::html! { p title=(text) { (text) } }),
            format!("<p title=\"{escaped}\">{escaped}</p>\n")
        );
        assert_eq!(markdown("a|b\n<i>"), "a\\|b \\<i\\>");
    }
}
