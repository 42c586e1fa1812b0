//! Reads standard input, either whole or as lines that end in LF or CRLF.

use std::io::{self, BufRead, Read};

/// The limit for one line, or for the whole input if it is read as one value.
pub const MAX_BYTES: usize = 16 << 20;
const UTF8_MARK: &[u8] = b"\xef\xbb\xbf";
const UTF16_MARKS: [&[u8]; 2] = [b"\xff\xfe", b"\xfe\xff"];

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("cannot read standard input: {0}")]
    Read(#[from] io::Error),
    #[error("cannot read line {0}: {1}")]
    Line(u64, io::Error),
    #[error("line {0} is longer than {MAX_BYTES} bytes")]
    LongLine(u64),
    #[error("the input is longer than {MAX_BYTES} bytes")]
    Long,
    #[error(
        "the input starts with a UTF-16 byte-order mark; pass it through `iconv -f UTF-16 -t UTF-8`, or use --input for binary data"
    )]
    Utf16,
}

pub struct Lines<R> {
    input: R,
    line: Vec<u8>,
    number: u64,
}

impl<R: BufRead> Lines<R> {
    pub fn new(input: R) -> Self {
        Self { input, line: Vec::new(), number: 0 }
    }

    /// A line's number and its bytes, without its LF or CRLF, or a byte-order mark before the first.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>, InputError> {
        self.line.clear();
        self.number += 1;
        let read = (&mut self.input).take(MAX_BYTES as u64 + 1).read_until(b'\n', &mut self.line);
        if read.map_err(|error| InputError::Line(self.number, error))? > MAX_BYTES {
            return Err(InputError::LongLine(self.number));
        }
        let mut line = &self.line[..];
        if self.number == 1 {
            if UTF16_MARKS.iter().any(|mark| line.starts_with(mark)) {
                return Err(InputError::Utf16);
            }
            line = line.strip_prefix(UTF8_MARK).unwrap_or(line);
        }
        let bare = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
        Ok((!line.is_empty()).then_some((self.number, bare)))
    }
}

pub fn whole(input: impl Read) -> Result<Vec<u8>, InputError> {
    let mut bytes = Vec::new();
    if input.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > MAX_BYTES {
        return Err(InputError::Long);
    }
    Ok(bytes)
}
