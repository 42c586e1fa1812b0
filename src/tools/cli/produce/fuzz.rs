//! The fuzz target of what `produce` reads: CSV and JSON lines.

use std::collections::BTreeMap;
use std::io::BufReader;

use super::charset::Decoded;
use super::csv_rows::CsvRows;
use super::json::{self, JsonRecords};

pub fn seeds() -> Vec<Vec<u8>> {
    [
        "id,name\r\n1,\"a \"\"b\"\"\r\nc\"\r\n\r\n2,é\r\n",
        "sep=;\nid; name;;\n1; \"x;y\";;\n",
        "a\tb\r1\t\r",
        "{\"key\":\"k\",\"value\":{\"a\":1},\"headers\":[[\"h\",null]],\"partition\":0,\"timestamp\":5}\n{\"value\":\"AA==\"}",
    ]
    .map(Vec::from)
    .into()
}

/// Each row of a CSV file is an object of strings, and the same whether the file is saved as UTF-8 or as UTF-16.
pub fn run(bytes: &[u8]) {
    let mut records = JsonRecords { encoding: None, has_seen_text: false };
    bytes.split(|&byte| byte == b'\n').for_each(|line| drop(records.parse(json::trim(line))));
    let as_saved = rows(bytes, 1 << 16);
    if let Ok(text) = str::from_utf8(bytes) {
        let units =
            "\u{feff}".encode_utf16().chain(text.strip_prefix('\u{feff}').unwrap_or(text).encode_utf16());
        assert_eq!(rows(&Vec::from_iter(units.flat_map(u16::to_le_bytes)), 3), as_saved);
    }
}

fn rows(bytes: &[u8], read_bytes: usize) -> Result<Vec<BTreeMap<String, String>>, String> {
    let text = Decoded::new(BufReader::with_capacity(read_bytes, bytes), encoding_rs::UTF_8);
    let mut rows =
        CsvRows::new(BufReader::with_capacity(read_bytes, text), None).map_err(|it| it.to_string())?;
    let mut objects = Vec::new();
    while let Some((_, object)) = rows.next().map_err(|it| it.to_string())? {
        objects.push(serde_json::from_slice(&object).expect("a row is an object of strings"));
    }
    Ok(objects)
}
