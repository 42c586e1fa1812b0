//! `--input csv`: turns each row into a JSON object of strings, named by the first row.

use std::collections::{BTreeSet, VecDeque};
use std::io::BufRead;

use csv::{ReaderBuilder, StringRecord};

use super::charset;
use super::csv_framing::{Framing, RawRow};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

#[derive(Debug, thiserror::Error)]
#[error("row {0}: {1}")]
pub struct CsvError(u64, String);

pub struct CsvRows<R> {
    input: Framing<R>,
    /// The one in use, or at first the candidates.
    delimiters: Vec<u8>,
    /// Is given one row at a time.
    parser: csv::Reader<VecDeque<u8>>,
    names: Vec<String>,
    /// Whether the names were typed with a blank after each delimiter, so that the cells have one too.
    is_padded: bool,
    /// As a spreadsheet counts.
    number: u64,
}

impl<R: BufRead> CsvRows<R> {
    /// `input` is UTF-8. Without a `delimiter`, the first row shows which it is.
    pub fn new(input: R, delimiter: Option<u8>) -> Result<Self, CsvError> {
        let mut rows = Self {
            input: Framing::new(input),
            delimiters: delimiter.map_or(DELIMITERS.to_vec(), |given| vec![given]),
            parser: csv::Reader::from_reader(VecDeque::new()),
            names: Vec::new(),
            is_padded: false,
            number: 0,
        };
        let Some(mut first) = rows.raw_row()? else { return Ok(rows) };
        // Excel's way to name the delimiter.
        if let [b's', b'e', b'p', b'=', named] | [b'"', b's', b'e', b'p', b'=', named, b'"'] = first.bytes[..]
        {
            (rows.delimiters, rows.number) = (vec![delimiter.unwrap_or(named)], 0);
            let Some(next) = rows.raw_row()? else { return Ok(rows) };
            first = next;
        }
        let found = Vec::from_iter(first.delimiters.iter().copied().map(char::from));
        if found.len() > 1 {
            return Err(
                rows.error(format!("the delimiter could be any of {found:?}; name it with --csv-delimiter"))
            );
        }
        let delimiter = *first.delimiters.first().unwrap_or(&rows.delimiters[0]);
        let mut parser = ReaderBuilder::new();
        rows.parser =
            parser.delimiter(delimiter).has_headers(false).flexible(true).from_reader(VecDeque::new());
        (rows.delimiters, rows.is_padded) = (vec![delimiter], first.is_padded && !found.is_empty());
        rows.names = rows.cells(first)?.iter().map(|name| name.trim().to_owned()).collect();
        let mut seen = BTreeSet::new();
        match rows.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            Some(name) => {
                Err(rows
                    .error(format!("two columns are called {name:?}; the first row must name the columns")))
            }
            None => Ok(rows),
        }
    }

    /// Fails unless there is such a column, or the input is empty.
    pub fn require_column(&self, name: &str) -> Result<(), CsvError> {
        match self.names.is_empty() || self.names.iter().any(|known| known == name) {
            true => Ok(()),
            false => {
                Err(self.error(format!("there is no column {name:?}; the columns are {:?}", self.names)))
            }
        }
    }

    /// The next row's number and its object.
    pub fn next(&mut self) -> Result<Option<(u64, Vec<u8>)>, CsvError> {
        let Some(row) = self.raw_row()? else { return Ok(None) };
        let cells = self.cells(row)?;
        // Spreadsheets save empty columns after the last.
        let columns = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < columns || cells.iter().skip(columns).any(|cell| !cell.trim().is_empty()) {
            return Err(self.error(format!(
                "it has {} cell(s), and the first row names {columns} column(s); a cell with the delimiter in it needs quotes",
                cells.len()
            )));
        }
        let mut members = Vec::new();
        for (index, (name, cell)) in self.names[..columns].iter().zip(&cells).enumerate() {
            match (&**name, if self.is_padded { cell.trim() } else { cell }) {
                ("", "") => {}
                ("", _) => {
                    return Err(self.error(format!("column {} has no name in the first row", index + 1)));
                }
                (name, cell) => {
                    members.push(format!("{}:{}", serde_json::json!(name), serde_json::json!(cell)))
                }
            }
        }
        Ok(Some((self.number, format!("{{{}}}", members.join(",")).into_bytes())))
    }

    /// The next in which a cell is not empty.
    fn raw_row(&mut self) -> Result<Option<RawRow>, CsvError> {
        loop {
            self.number += 1;
            let row = self.input.next(&self.delimiters).map_err(|problem| self.error(problem))?;
            let is_empty = |cell: &[u8]| matches!(cell.trim_ascii(), b"" | b"\"\"");
            if row
                .as_ref()
                .is_none_or(|row| !row.bytes.split(|it| self.delimiters.contains(it)).all(is_empty))
            {
                return Ok(row);
            }
        }
    }

    fn cells(&mut self, row: RawRow) -> Result<StringRecord, CsvError> {
        // UTF-16 without a byte-order mark is often valid UTF-8.
        if row.bytes.contains(&0) {
            return Err(self.error(charset::not_text("UTF-8")));
        }
        self.parser.get_mut().extend(row.bytes.into_iter().chain(*b"\n"));
        let mut cells = StringRecord::new();
        self.parser.read_record(&mut cells).map_err(|problem| self.error(problem))?;
        Ok(cells)
    }

    fn error(&self, problem: impl ToString) -> CsvError {
        CsvError(self.number, problem.to_string())
    }
}
