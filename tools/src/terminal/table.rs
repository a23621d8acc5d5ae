//! The command's tables: no borders, and two spaces between columns.

use std::fmt::{self, Display};

use comfy_table::presets::NOTHING;

use super::text::escaped;

/// Columns, aligned under their headings.
pub struct Table<const N: usize>(comfy_table::Table);

impl<const N: usize> Table<N> {
    pub fn new(headings: [&str; N]) -> Table<N> {
        let mut table = comfy_table::Table::new();
        table
            .load_style(NOTHING)
            .set_header(headings.map(str::to_uppercase));
        for column in table.column_iter_mut() {
            column.set_padding((0, 2));
        }
        Table(table)
    }

    pub fn row(&mut self, cells: [&dyn Display; N]) {
        self.0.add_row(cells.map(|cell| escaped(cell.to_string())));
    }
}

impl<const N: usize> Display for Table<N> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.trim_fmt())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_row_is_one_line_and_wide_letters_keep_columns_aligned() {
        let mut table = Table::new(["group", "lag"]);
        table.row([&"注文処理", &7]);
        table.row([&"a\nb", &""]);
        assert_eq!(table.to_string(), "GROUP     LAG\n注文処理  7\na\\nb");
    }

    #[test]
    fn a_very_long_cell_loses_nothing() {
        let mut table = Table::new(["member", "partitions"]);
        table.row([&"a", &"7,".repeat(40_000)]);
        assert_eq!(table.to_string().matches('7').count(), 40_000);
    }
}
