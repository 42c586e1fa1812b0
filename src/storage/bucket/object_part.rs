//! A range of an object, and its download, which is checked.

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};

use crate::protocol::record;
use crate::runtime::io::Pacer;
use crate::runtime::io::bucket::{Bucket, BucketError};

const STEP_BYTES: usize = 128 << 10;

/// Unlike a batch's own checksum, this also covers its offset and its leader epoch.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Digest {
    pub size_bytes: u32,
    crc: u32,
}

/// What one request downloads.
#[derive(Clone)]
pub struct ObjectPart {
    pub name: String,
    pub position: u64,
    pub digest: Digest,
    pub holds_batches: bool,
}

impl Digest {
    pub fn of(chunks: &[Bytes]) -> Self {
        let mut crc = crc_fast::Digest::new(CrcAlgorithm::Crc32Iscsi);
        chunks.iter().for_each(|chunk| crc.update(chunk));
        Self::finish(&crc)
    }

    /// Like [`Self::of`], but lets the shard's other tasks run in between.
    pub async fn paced(chunks: &[Bytes], pacer: &mut Pacer) -> Self {
        let mut crc = crc_fast::Digest::new(CrcAlgorithm::Crc32Iscsi);
        for step in chunks.iter().flat_map(|chunk| chunk.chunks(STEP_BYTES)) {
            pacer.pace().await;
            crc.update(step);
        }
        Self::finish(&crc)
    }

    fn finish(crc: &crc_fast::Digest) -> Self {
        Self { size_bytes: crc.get_amount() as u32, crc: crc.finalize() as u32 }
    }

    pub fn followed_by(self, next: Self) -> Self {
        let crc = crc32c::crc32c_combine(self.crc, next.crc, next.size_bytes as usize);
        if self.size_bytes == 0 { next } else { Self { size_bytes: self.size_bytes + next.size_bytes, crc } }
    }
}

impl ObjectPart {
    pub async fn download(&self, bucket: &Bucket) -> Result<Bytes, BucketError> {
        let Self { name, position, digest, holds_batches } = self;
        let bytes = bucket
            .get(name.clone(), Some(*position..position.saturating_add(digest.size_bytes.into())))
            .await?;
        let framed_bytes =
            || record::batches(&bytes).map_while(Result::ok).map(|(_, it)| it.len()).sum::<usize>();
        if Digest::paced(std::slice::from_ref(&bytes), &mut bucket.io.pacer()).await != *digest
            || *holds_batches && framed_bytes() != bytes.len()
        {
            let message =
                format!("{name} in the bucket is damaged: the part at byte {position} fails its checksum");
            return Err(BucketError::other(message));
        }
        Ok(bytes)
    }
}
