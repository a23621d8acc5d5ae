//! Writes numbers and text as the cells of a table.

/// One row: each column's title, and its text.
pub(crate) type Cells = Vec<(&'static str, String)>;

/// A dash stands for a value that is missing.
pub(crate) fn cell<T>(value: Option<T>, show: impl FnOnce(T) -> String) -> String {
    value.map_or_else(|| "-".to_owned(), show)
}

pub(crate) fn whole(number: f64) -> String {
    indicatif::HumanCount(number.round() as u64).to_string()
}

pub(crate) fn millis(micros: u64) -> String {
    let decimals = match micros {
        0..1000 => 3,
        1000..10_000 => 2,
        10_000..100_000 => 1,
        _ => 0,
    };
    format!("{:.decimals$}", micros as f64 / 1e3)
}

/// Three significant digits, or all of a larger number's whole ones.
pub(crate) fn number(value: f64) -> String {
    match value {
        0.0 | 99.95.. => whole(value),
        9.995.. => format!("{value:.1}"),
        0.9995.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// The text on one line, with a space for each control character.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
