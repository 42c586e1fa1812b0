//! Finds where a row of CSV ends, and refuses misplaced quotes. The `csv` crate accepts any, so one stray quote
//! would merge rows in silence.

use std::collections::BTreeSet;
use std::io::{BufRead, Bytes};

use super::input::MAX_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum FramingError {
    #[error(transparent)]
    Read(#[from] std::io::Error),
    #[error("it is longer than {MAX_BYTES} bytes, or a quote in it is not closed")]
    Long,
    #[error("a quote is not closed")]
    Unclosed,
    #[error("a quote is not closed, or text follows it; a quote inside quotes must be doubled")]
    TextAfterQuote,
}

#[derive(Default)]
pub struct RawRow {
    /// Without its line end, and without blanks around quoted cells.
    pub bytes: Vec<u8>,
    /// Those that stand outside quotes.
    pub delimiters: BTreeSet<u8>,
    /// Whether a blank follows each of them.
    pub is_padded: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Cell {
    /// It has only this many blanks so far.
    Starting(usize),
    Bare,
    Quoted,
    AfterQuote,
    Closed,
}

pub struct Framing<R> {
    input: Bytes<R>,
    is_after_cr: bool,
}

impl<R: BufRead> Framing<R> {
    pub fn new(input: R) -> Self {
        Self { input: input.bytes(), is_after_cr: false }
    }

    pub fn next(&mut self, delimiters: &[u8]) -> Result<Option<RawRow>, FramingError> {
        let (mut row, mut cell) = (RawRow { is_padded: true, ..RawRow::default() }, Cell::Starting(0));
        while let Some(byte) = self.input.next().transpose()? {
            if std::mem::replace(&mut self.is_after_cr, byte == b'\r') && byte == b'\n' {
                continue;
            }
            let byte = if byte == b'\r' { b'\n' } else { byte };
            let follows_delimiter = cell == Cell::Starting(0) && !row.delimiters.is_empty();
            row.is_padded &= !follows_delimiter || byte == b' ';
            cell = match (cell, byte) {
                (Cell::Quoted, b'"') => Cell::AfterQuote,
                (Cell::Quoted, _) | (Cell::AfterQuote, b'"') => Cell::Quoted,
                (_, b'\n') => return Ok(Some(row)),
                _ if delimiters.contains(&byte) => {
                    row.delimiters.insert(byte);
                    Cell::Starting(0)
                }
                (Cell::AfterQuote | Cell::Closed, b' ') => Cell::Closed,
                (Cell::AfterQuote | Cell::Closed, _) => return Err(FramingError::TextAfterQuote),
                (Cell::Starting(blanks), b' ') => Cell::Starting(blanks + 1),
                (Cell::Starting(blanks), b'"') => {
                    row.bytes.truncate(row.bytes.len() - blanks);
                    Cell::Quoted
                }
                (Cell::Starting(_) | Cell::Bare, _) => Cell::Bare,
            };
            row.bytes.extend((cell != Cell::Closed).then_some(byte));
            if row.bytes.len() > MAX_BYTES {
                return Err(FramingError::Long);
            }
        }
        match cell {
            Cell::Quoted => Err(FramingError::Unclosed),
            _ => Ok(Some(row).filter(|row| !row.bytes.is_empty())),
        }
    }
}
