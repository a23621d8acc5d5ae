//! Lays rows out in columns, with no borders and two spaces between them.

use std::fmt::{self, Formatter};

use comfy_table::presets::NOTHING;
use comfy_table::{CellAlignment, Table};

use super::cells::{Cells, printable};

/// A table whose first column is text and whose others are numbers.
pub(crate) fn grid(f: &mut Formatter<'_>, rows: impl Iterator<Item = Cells>) -> fmt::Result {
    aligned(f, rows, |column| column == 0)
}

/// A table with the titles of its first row. Control characters can't reach the terminal.
pub(crate) fn aligned(
    f: &mut Formatter<'_>,
    rows: impl Iterator<Item = Cells>,
    is_text: impl Fn(usize) -> bool,
) -> fmt::Result {
    writeln!(f)?;
    let mut rows = rows.peekable();
    let Some(first) = rows.peek() else {
        return Ok(());
    };
    let mut table = Table::new();
    table
        .load_style(NOTHING)
        .set_header(first.iter().map(|(title, _)| title));
    for row in rows {
        table.add_row(row.iter().map(|(_, text)| printable(text)));
    }
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        if !is_text(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    writeln!(f, "{}", table.trim_fmt())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_is_aligned_left_and_numbers_right() {
        let row = |name: &str, p99: &str| vec![("acks", name.to_owned()), ("p99", p99.to_owned())];
        let table = fmt::from_fn(|f| grid(f, [row("a\nb", "1,000"), row("1", "2")].into_iter()));
        assert_eq!(
            table.to_string(),
            "\nacks    p99\na b   1,000\n1         2\n"
        );
        assert_eq!(fmt::from_fn(|f| grid(f, [].into_iter())).to_string(), "\n");
    }
}
