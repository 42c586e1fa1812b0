//! Turns input into UTF-8, and stops at bytes that are not in its encoding. The adapters of other crates replace
//! such bytes, or take a read that yields no character for the end.

use std::io::{self, BufRead, Read};

use encoding_rs::{Decoder, DecoderResult, Encoding};

const CHUNK_BYTES: usize = 64 << 10;

pub struct Decoded<R> {
    input: R,
    decoder: Decoder,
    text: io::Cursor<Vec<u8>>,
    /// How the input ended, once it has.
    end: Option<DecoderResult>,
}

pub fn not_text(encoding: &str) -> String {
    format!(
        "it is not {encoding} text; save the file as UTF-8, or name its encoding, as in --charset windows-1252"
    )
}

impl<R: BufRead> Decoded<R> {
    /// A byte-order mark overrides `encoding`.
    pub fn new(input: R, encoding: &'static Encoding) -> Self {
        Self { input, decoder: encoding.new_decoder(), text: io::Cursor::default(), end: None }
    }
}

impl<R: BufRead> Read for Decoded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.text.fill_buf()?.is_empty() {
            match self.end {
                None => {}
                Some(DecoderResult::InputEmpty) => break,
                Some(_) => {
                    return Err(io::Error::new(
                        io::ErrorKind::InvalidData,
                        not_text(self.decoder.encoding().name()),
                    ));
                }
            }
            let (bytes, text) = (self.input.fill_buf()?, self.text.get_mut());
            text.resize(CHUNK_BYTES, 0);
            let (result, read, written) =
                self.decoder.decode_to_utf8_without_replacement(bytes, text, bytes.is_empty());
            self.end = (bytes.is_empty() || matches!(result, DecoderResult::Malformed(..))).then_some(result);
            text.truncate(written);
            self.text.set_position(0);
            self.input.consume(read);
        }
        self.text.read(buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn input_that_comes_byte_by_byte_is_whole() {
        for bytes in [&b"\xef\xbb\xbfZo\xc3\xab"[..], b"\xff\xfeZ\0o\0\xeb\0"] {
            let input = Decoded::new(io::BufReader::with_capacity(1, bytes), encoding_rs::UTF_8);
            assert_eq!(io::read_to_string(input).unwrap(), "Zoë");
        }
    }
}
