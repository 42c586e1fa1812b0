//! The part of each release's stored data that only the library can open.
//! `tests/e2e/storage/test_formats.py` has the rest.

use std::fs;
use std::process::Command;

use ringlane::{Broker, LogStorage};

use crate::rig::scratch;

const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/e2e/fixtures");

#[test]
fn the_blocks_that_each_release_stored_are_read_and_their_positions_go_on() {
    let paths = fs::read_dir(FIXTURES).unwrap().map(|entry| entry.unwrap().path());
    let is_data_dir = |name: &str| name.starts_with("format-") && name.ends_with(".tar.xz");
    let archives: Vec<_> =
        paths.filter(|path| is_data_dir(&path.file_name().unwrap().to_string_lossy())).collect();
    assert!(!archives.is_empty());
    for archive in archives {
        let dir = scratch();
        assert!(Command::new("tar").arg("-xf").arg(&archive).current_dir(&dir).status().unwrap().success());
        let broker = Broker::builder(dir.path().join("killed")).start().wait().unwrap();
        let storage = broker.handle().log_storage("key-value-store", 0).wait().unwrap();
        assert_eq!(storage.resume().wait(), Ok(Some(3)), "{archive:?}");

        let mut reader = storage.new_reader();
        reader.seek(2).wait().unwrap();
        let blocks = std::iter::from_fn(|| reader.next_block().wait().unwrap());
        let blocks: Vec<_> = blocks.map(|it| (it.lowest_position, it.highest_position, it.data)).collect();
        let stored = [(1, 2, r#"[["colour","red"],["size","9"]]"#), (3, 3, r#"[["colour",""]]"#)];
        assert_eq!(blocks, stored.map(|(lowest, highest, data)| (lowest, highest, data.into())));
    }
}
