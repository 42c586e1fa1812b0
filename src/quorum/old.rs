//! The durable log of metadata commands, and the image that it adds up to. One node is a quorum of one.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{FOLDER, QuorumError, journal::RESERVE_BYTES};
use crate::config::TopicConfig;
use crate::io::{FileError, Io};
use crate::log::{self, Log, LogError, ReadLimits, Store};
use crate::metadata::{Command, Image, MetadataError};
use crate::record::{self, BatchBuilder, Codec, Inflater};
use crate::types::{LeaderEpoch, TopicId};

pub struct OldQuorum {
    io: Io,
    log: Rc<Log>,
    image: Image,
}

impl OldQuorum {
    /// Makes an empty metadata log. It appears whole or not at all.
    pub async fn create(io: &Io, data_dir: &Path) -> Result<(), FileError> {
        let (dir, draft) = (data_dir.join(FOLDER), data_dir.join(FOLDER).with_extension("new"));
        io.remove(&draft).await?;
        log::create_folder(io, &draft, TopicId::default()).await?;
        io.rename(&draft, &dir).await
    }

    pub async fn open(io: &Io, store: &Rc<Store>, data_dir: PathBuf) -> Result<Self, QuorumError> {
        // The last process may have died between a change to this directory and its sync.
        io.sync_dir(&data_dir).await.map_err(LogError::from)?;
        let config = TopicConfig { max_message_bytes: usize::MAX, ..TopicConfig::default() };
        let log = Log::open(store, data_dir.join(FOLDER), config).await?;
        let (mut image, mut offset, mut inflater) =
            (Image::default(), log.start_offset(), Inflater::default());
        while offset < log.end_offset() {
            let read = log.read(offset, ReadLimits::STEP).await?;
            for batch in read.chunks.iter().flat_map(|chunk| record::batches(chunk)) {
                for record in record::records(batch?.1, &mut inflater, 0)? {
                    image.apply(&Command::decode(record?.value.unwrap_or_default())?)?;
                }
            }
            offset = read.next;
        }
        let quorum = Self { io: io.clone(), log, image };
        quorum.reserve(false).await?;
        Ok(quorum)
    }

    pub fn image(&self) -> &Image {
        &self.image
    }

    pub fn log(&self) -> &Rc<Log> {
        &self.log
    }

    /// The image that `command` would give.
    pub fn preview(&self, command: &Command) -> Result<Image, MetadataError> {
        let mut image = self.image.clone();
        image.apply(command).map(|()| image)
    }

    /// Applies `command` once it is durable.
    pub async fn commit(&mut self, command: &Command) -> Result<(), QuorumError> {
        let image = self.preview(command)?;
        self.reserve(matches!(command, Command::CreateTopic { .. } | Command::CreatePartitions { .. }))
            .await?;
        let mut batch = BatchBuilder::new(Codec::None);
        batch.push(self.io.wall_ms(), None, Some(&command.encode()), &[]);
        self.log.append(&[batch.finish()?], LeaderEpoch(0)).await.remove(0)?;
        self.image = image;
        Ok(())
    }

    /// Tops the reserve up. Commands that may free space can do without, and live off it.
    async fn reserve(&self, is_required: bool) -> Result<(), LogError> {
        match self.log.reserve(RESERVE_BYTES).await {
            Err(error) if error.is_out_of_room() && !is_required => Ok(()),
            other => other,
        }
    }
}
