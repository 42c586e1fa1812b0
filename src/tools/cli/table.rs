//! Tables for a terminal. Every cell is escaped, since clients choose many of the names.

use std::iter;

/// A cell longer than this does not widen its column, because a client could choose such a name.
const MAX_PADDED_CHARS: usize = 120;

/// An empty cell shows as `-`.
pub fn table<const N: usize>(headings: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let shown = |cell: String| if cell.is_empty() { "-".to_owned() } else { cell.escape_debug().to_string() };
    let rows: Vec<_> =
        iter::once(headings.map(str::to_owned)).chain(rows).map(|row| row.map(shown)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        let widths = rows.iter().map(|row| row[column].chars().count());
        widths.filter(|width| *width <= MAX_PADDED_CHARS).max().unwrap_or_default()
    });
    let line = |row: &[String; N]| {
        let padded: String = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}  ")).collect();
        padded.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn cell(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

pub fn comma_separated(values: &[impl ToString]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cells_are_escaped_before_they_are_aligned() {
        let rows = [["a\n\x1b", "1"], ["é", ""]].map(|row| row.map(str::to_owned));
        assert_eq!(table(["NAME", "N"], rows.into_iter()), "NAME       N\na\\n\\u{1b}  1\né          -");
    }

    #[test]
    fn a_huge_cell_is_whole_and_leaves_the_other_rows_narrow() {
        let huge = "x".repeat(100_000);
        let rows = [[huge.clone(), "1".to_owned()]];
        assert_eq!(table(["NAME", "N"], rows.into_iter()), format!("NAME  N\n{huge}  1"));
    }
}
