//! Where a consumer without a group keeps its positions.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use crate::protocol::types::{PartitionOffset, TopicName};

/// No topic has a `~` in its name.
const TEMPORARY: &str = "~saving";
/// Larger than any valid file.
const MAX_FILE_BYTES: u64 = 64;

/// Keeps the next offset to read of each partition.
pub trait OffsetStore: Send {
    /// `None` only if nothing was ever saved. A position that cannot be trusted is an error.
    fn load(&mut self, topic: &str, partition: i32) -> io::Result<Option<i64>>;

    /// Returns once the positions are durable. After an error each is either the old one or the new.
    fn save(&mut self, positions: &[PartitionOffset]) -> io::Result<()>;
}

/// A directory with a file for each partition, `<topic>-<partition>`, which holds an offset and a checksum.
#[derive(Debug)]
pub struct FileOffsetStore {
    path: PathBuf,
    /// Locked for as long as it is open.
    directory: File,
}

impl FileOffsetStore {
    /// Creates the directory if it is missing. Fails while another store has it open.
    pub fn open(directory: impl AsRef<Path>) -> io::Result<Self> {
        let path = std::path::absolute(directory)?;
        let open = || {
            create_durably(&path)?;
            let directory = File::open(&path)?;
            directory.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => {
                    io::Error::new(ErrorKind::ResourceBusy, "another consumer is using it")
                }
                TryLockError::Error(error) => error,
            })?;
            Ok(directory)
        };
        Ok(Self { directory: open().map_err(|error| with_path(&path, "cannot open", error))?, path })
    }
}

impl OffsetStore for FileOffsetStore {
    fn load(&mut self, topic: &str, partition: i32) -> io::Result<Option<i64>> {
        let name = file_name(topic, partition)?;
        let (path, mut bytes) = (self.path.join(&name), Vec::new());
        match File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.map_err(|error| with_path(&path, "cannot read", error))?,
        };
        let offset = str::from_utf8(&bytes).ok().and_then(|text| text.split_once(' ')?.0.parse().ok());
        offset.filter(|offset| contents(&name, *offset).as_bytes() == bytes).map(Some).ok_or_else(|| {
            let problem =
                format!("{path:?} is cut or damaged; restore it, or delete it to start that partition anew");
            io::Error::new(ErrorKind::InvalidData, problem)
        })
    }

    fn save(&mut self, positions: &[PartitionOffset]) -> io::Result<()> {
        let temporary = self.path.join(TEMPORARY);
        for PartitionOffset { topic, partition, offset } in positions {
            let name = file_name(topic, *partition)?;
            let path = self.path.join(&name);
            let replace = || {
                let mut file = File::create(&temporary)?;
                file.write_all(contents(&name, *offset).as_bytes())?;
                file.sync_all()?;
                fs::rename(&temporary, &path)
            };
            replace().map_err(|error| with_path(&path, "cannot write", error))?;
        }
        self.directory.sync_all().map_err(|error| with_path(&self.path, "cannot sync", error))
    }
}

fn create_durably(path: &Path) -> io::Result<()> {
    let missing = path.ancestors().take_while(|each| !each.exists()).count();
    fs::create_dir_all(path)?;
    path.ancestors().skip(1).take(missing).try_for_each(|parent| File::open(parent)?.sync_all())
}

fn file_name(topic: &str, partition: i32) -> io::Result<String> {
    let topic = TopicName::new(topic).map_err(|error| io::Error::new(ErrorKind::InvalidInput, error))?;
    Ok(format!("{topic}-{partition}"))
}

/// The checksum covers the name too, so one partition's file does not pass for another's.
fn contents(name: &str, offset: i64) -> String {
    format!("{offset} {:08x}\n", crc32c::crc32c(format!("{name} {offset}").as_bytes()))
}

fn with_path(path: &Path, action: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{action} {path:?}: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn saved(dir: &Path) -> FileOffsetStore {
        let mut store = FileOffsetStore::open(dir).unwrap();
        store.save(&[PartitionOffset { topic: "t".into(), partition: 0, offset: 12 }]).unwrap();
        store
    }

    #[test]
    fn a_position_outlives_its_store_and_a_save_that_was_cut_short() {
        let root = tempfile::tempdir().unwrap();
        let dir = root.path().join("a/b");
        let mut store = saved(&dir);
        fs::write(dir.join(TEMPORARY), "9").unwrap();
        assert_eq!((store.load("t", 0).unwrap(), store.load("t", 1).unwrap()), (Some(12), None));
        assert_eq!(fs::read_to_string(dir.join("t-0")).unwrap(), contents("t-0", 12));
        assert_eq!(FileOffsetStore::open(&dir).unwrap_err().kind(), ErrorKind::ResourceBusy);
        assert_eq!(store.load("../t", 0).unwrap_err().kind(), ErrorKind::InvalidInput);
    }

    #[test]
    fn every_cut_every_flipped_bit_and_another_partitions_file_is_reported() {
        let dir = tempfile::tempdir().unwrap();
        let (mut store, path) = (saved(dir.path()), dir.path().join("t-0"));
        let intact = fs::read(&path).unwrap();
        let cuts = (0..intact.len()).map(|length| intact[..length].to_vec());
        let flips = (0..intact.len() * 8).map(|bit| {
            let mut bytes = intact.clone();
            bytes[bit / 8] ^= 1 << (bit % 8);
            bytes
        });
        for bytes in cuts.chain(flips).chain([contents("t-1", 12).into_bytes()]) {
            fs::write(&path, &bytes).unwrap();
            let error = store.load("t", 0).unwrap_err().to_string();
            assert!(error.contains("t-0\" is cut or damaged"), "{bytes:?}: {error}");
        }
    }
}
