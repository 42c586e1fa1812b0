//! Parsing `.properties` files.

use std::path::Path;

use proptest::prelude::*;

use crate::config::properties::parse;

fn read(bytes: impl AsRef<[u8]>) -> Vec<(usize, String, String)> {
    let properties = parse(Path::new("f"), bytes.as_ref()).unwrap();
    properties.into_iter().map(|p| (p.line, p.key, p.value)).collect()
}

fn entry(line: usize, key: &str, value: &str) -> (usize, String, String) {
    (line, key.into(), value.into())
}

fn error(bytes: impl AsRef<[u8]>) -> String {
    parse(Path::new("f"), bytes.as_ref()).unwrap_err().to_string()
}

#[test]
fn every_encoding_and_line_end_reads_the_same() {
    for end in ["\n", "\r\n", "\r"] {
        let text = ["a=1", "# née", "", "b=/Zürich"].join(end);
        let marked = format!("\u{feff}{text}");
        let mut files = vec![text.chars().map(|c| c as u8).collect::<Vec<_>>()];
        files.extend([&text, &marked].map(|text| text.as_bytes().to_vec()));
        files.push(marked.encode_utf16().flat_map(u16::to_le_bytes).collect());
        files.push(marked.encode_utf16().flat_map(u16::to_be_bytes).collect());
        for file in files {
            assert_eq!(read(&file), [entry(1, "a", "1"), entry(4, "b", "/Zürich")], "{file:?}");
        }
    }
}

#[test]
fn a_latin1_comment_does_not_garble_a_utf8_value() {
    assert_eq!(read(b"# n\xe9e\nb=Z\xc3\xbcrich"), [entry(2, "b", "Zürich")]);
}

#[test]
fn a_file_whose_encoding_is_unclear_is_refused() {
    for text in ["a=1", "# a comment\na=1\n", "# a=1\n"] {
        for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
            let unmarked: Vec<_> = text.encode_utf16().flat_map(to_bytes).collect();
            assert!(error(unmarked).contains("UTF-16 with a byte-order mark"), "{text:?}");
        }
    }
    assert!(error(b"# n\xc3\xa9e\nb=Z\xfcrich").starts_with(r#""f", line 2: this is not text"#));
}

#[test]
fn separators_and_blanks_are_not_part_of_the_value() {
    for line in ["a=x:y=z", "a:x:y=z", "a x:y=z", "\t a \t= x:y=z \t", "a\u{a0}:\u{a0}x:y=z\u{a0}"] {
        assert_eq!(read(line), [entry(1, "a", "x:y=z")], "{line:?}");
    }
    assert_eq!(read("a\nb=\nc==d"), [entry(1, "a", ""), entry(2, "b", ""), entry(3, "c", "=d")]);
}

#[test]
fn an_odd_backslash_continues_an_entry_but_not_a_comment() {
    let file = "! note \\\na=1,\\ \n   #2,\\\n 3\nb=x\\\\\nc=y\\";
    assert_eq!(read(file), [entry(2, "a", "1,#2,3"), entry(5, "b", "x\\"), entry(6, "c", "y")]);
}

#[test]
fn errors_name_the_file_and_the_line() {
    assert!(error("a=1\nlog.dirs=C:\\users").starts_with(r#""f", line 2: "log.dirs" has a bad \uXXXX"#));
    assert!(error("a=\\ud83d").contains("escape"));
    assert!(error(b"\xff\xfea\0=").contains("not text"));
    assert!(error(b"a=1\n# secur\0\0\0").contains("not text"));
    assert!(error(b"PK\x03\x04\0\0").contains("not text"));
    assert!(error(vec![b'#'; (1 << 20) + 1]).contains("at most"));
}

proptest! {
    #[test]
    fn escaped_text_comes_back(key in "[a-z]\\PC{0,8}", value in "x[\\PC\t\n]{0,12}x") {
        let escape = |text: &str| -> String {
            text.encode_utf16()
                .map(|unit| match u8::try_from(unit).map(char::from) {
                    Ok('\t') => "\\t".into(),
                    Ok('\n') => "\\n".into(),
                    Ok(c) if c.is_ascii_alphanumeric() => c.into(),
                    Ok(c) if c.is_ascii() => format!("\\{c}"),
                    _ => format!("\\u{unit:04X}"),
                })
                .collect()
        };
        prop_assert_eq!(read(format!("{}={}", escape(&key), escape(&value))), [entry(1, &key, &value)]);
    }

    #[test]
    fn any_bytes_give_entries_in_order_or_an_error_with_a_line(
        bytes in prop::collection::vec(prop_oneof![any::<u8>(), prop::sample::select(&b"\\\\\nu= "[..])], 0..60),
    ) {
        match parse(Path::new("f"), &bytes) {
            Ok(entries) => prop_assert!(entries.is_sorted_by(|a, b| a.line < b.line)),
            Err(error) => prop_assert!(error.to_string().starts_with("\"f\", line ")),
        }
    }
}
