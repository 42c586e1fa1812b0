//! `--input csv`: turns each row into a JSON object of strings, named by the first row.

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Chain, Cursor, Read, Take};

use csv::{ByteRecord, ReaderBuilder};

use super::input::MAX_BYTES;

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// Follows the input. The parser would take a quote that is never closed to hold the rest of the file, so a cell
/// that ends like this shows one.
const END_MARK: &[u8] = b"\n\0end\0";

type Source<R> = Take<Chain<Chain<Cursor<Vec<u8>>, BufReader<R>>, &'static [u8]>>;

#[derive(Debug, thiserror::Error)]
pub enum CsvError {
    #[error("cannot read standard input: {0}")]
    Read(#[from] std::io::Error),
    #[error("row {0}: {1}")]
    Row(u64, String),
}

pub struct CsvRows<R> {
    reader: csv::Reader<Source<R>>,
    names: Vec<String>,
    /// Whether the names were typed with a blank after each delimiter, so that the cells have one too.
    is_padded: bool,
    /// As a spreadsheet counts, without empty lines.
    number: u64,
}

impl<R: Read> CsvRows<R> {
    /// `input` is UTF-8. Without a `delimiter`, the first row shows which it is.
    pub fn new(input: R, delimiter: Option<u8>) -> Result<Self, CsvError> {
        let mut input = BufReader::new(input);
        let (mut first, mut declared) = (first_row(&mut input)?, None);
        // Excel's way to name the delimiter.
        if let [b's', b'e', b'p', b'=', named, b'\r' | b'\n'] = first[..] {
            (first, declared) = (first_row(&mut input)?, Some(named));
        }
        let delimiter = delimiter.or(declared).map_or_else(|| delimiter_of(&first), Ok)?;
        let source = Cursor::new(first).chain(input).chain(END_MARK).take(0);
        let reader =
            ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(source);
        let mut rows = Self { reader, names: Vec::new(), is_padded: false, number: 0 };
        let names = rows.cells()?.unwrap_or_default();
        rows.is_padded = names.len() > 1 && names[1..].iter().all(|name| name.starts_with(' '));
        rows.names = names.iter().map(|name| unpadded(name).to_owned()).collect();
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
        let Some(cells) = self.cells()? else { return Ok(None) };
        // Spreadsheets save empty columns after the last.
        let columns = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        if cells.len() < columns || cells[columns..].iter().any(|cell| !cell.trim().is_empty()) {
            return Err(self.error(format!(
                "it has {} cell(s), and the first row names {columns} column(s); a cell with the delimiter in it needs quotes, with no blank before them",
                cells.len()
            )));
        }
        let mut members = Vec::new();
        for (index, (name, cell)) in self.names[..columns].iter().zip(&cells).enumerate() {
            match (&**name, if self.is_padded { unpadded(cell) } else { cell }) {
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

    /// Of the next row that is not empty.
    fn cells(&mut self) -> Result<Option<Vec<String>>, CsvError> {
        let mut row = ByteRecord::new();
        loop {
            self.number += 1;
            self.reader.get_mut().set_limit(MAX_BYTES as u64);
            let has_row = self.reader.read_byte_record(&mut row).map_err(std::io::Error::from)?;
            if self.reader.get_ref().limit() == 0 {
                return Err(self
                    .error(format!("it is longer than {MAX_BYTES} bytes, or a quote in it is not closed")));
            }
            if !has_row || row.as_slice() == &END_MARK[1..] {
                return Ok(None);
            }
            if row.as_slice().ends_with(END_MARK) {
                return Err(self.error("a quote is not closed"));
            }
            if !row.as_slice().trim_ascii().is_empty() {
                return row.iter().map(|cell| self.text(cell)).collect::<Result<_, _>>().map(Some);
            }
        }
    }

    fn text(&self, cell: &[u8]) -> Result<String, CsvError> {
        let text = str::from_utf8(cell).ok().filter(|text| !text.contains('\0')).ok_or_else(|| {
            self.error("it is not UTF-8 text; save the file as CSV UTF-8, or name its encoding, as in --charset windows-1252")
        })?;
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    }

    fn error(&self, problem: impl ToString) -> CsvError {
        CsvError::Row(self.number, problem.to_string())
    }
}

/// The parser leaves quotes that follow a blank in the cell.
fn unpadded(cell: &str) -> &str {
    let quoted = cell.trim().strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(cell.trim())
}

/// The first row that is not blank, with one byte of its line end.
fn first_row(input: &mut impl BufRead) -> std::io::Result<Vec<u8>> {
    let (mut row, mut is_quoted) = (Vec::new(), false);
    for byte in input.take(MAX_BYTES as u64).bytes() {
        let byte = byte?;
        is_quoted ^= byte == b'"';
        row.push(byte);
        if !is_quoted && matches!(byte, b'\r' | b'\n') {
            if !row.trim_ascii().is_empty() {
                break;
            }
            row.clear();
        }
    }
    Ok(row)
}

fn delimiter_of(first_row: &[u8]) -> Result<u8, CsvError> {
    let unquoted = || first_row.split(|byte| *byte == b'"').step_by(2);
    let found = Vec::from_iter(DELIMITERS.into_iter().filter(|it| unquoted().any(|part| part.contains(it))));
    match found[..] {
        [] => Ok(b','),
        [only] => Ok(only),
        _ => {
            let found = Vec::from_iter(found.into_iter().map(char::from));
            Err(CsvError::Row(
                1,
                format!("the delimiter could be any of {found:?}; name it with --csv-delimiter"),
            ))
        }
    }
}
