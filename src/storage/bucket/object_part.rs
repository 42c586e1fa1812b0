//! A range of an object, and its download, which is checked.

use bytes::Bytes;
use crc_fast::CrcAlgorithm;
use serde::{Deserialize, Serialize};

use crate::protocol::record;
use crate::runtime::io::bucket::{Bucket, BucketError};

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
        Self { size_bytes: chunks.iter().map(Bytes::len).sum::<usize>() as u32, crc: crc.finalize() as u32 }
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
        if Digest::of(std::slice::from_ref(&bytes)) != *digest
            || *holds_batches && framed_bytes() != bytes.len()
        {
            let message =
                format!("{name} in the bucket is damaged: the part at byte {position} fails its checksum");
            return Err(BucketError::other(message));
        }
        Ok(bytes)
    }
}
