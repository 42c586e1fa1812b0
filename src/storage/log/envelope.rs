//! The envelope around a summary or a checkpoint on disk: checksum, version, length, body.

use std::path::Path;

use bytes::Buf;

use crate::runtime::io::{Access, AlignedBuf, BLOCK_BYTES, FileError, Io};

const COPY_BYTES: usize = BLOCK_BYTES / 2;

pub fn wrap_envelope(version: u16, body: &[u8]) -> Vec<u8> {
    let len = u16::try_from(body.len()).expect("these records are small");
    let checked = [&version.to_be_bytes(), &len.to_be_bytes(), body].concat();
    [&crc32c::crc32c(&checked).to_be_bytes(), &checked[..]].concat()
}

/// The version and body of the envelope that `bytes` starts with, if its checksum holds.
pub fn unwrap_envelope(mut bytes: &[u8]) -> Option<(u16, &[u8])> {
    let crc = bytes.try_get_u32().ok()?;
    let checked = bytes;
    let (version, len) = (bytes.try_get_u16().ok()?, usize::from(bytes.try_get_u16().ok()?));
    let body = bytes.get(..len)?;
    (crc32c::crc32c(&checked[..4 + len]) == crc).then_some((version, body))
}

/// Overwrites a file of one block with two copies, in different sectors. A torn write leaves each one old or new,
/// and a flipped bit spoils only one. A new file's directory entry still needs `sync_dir`.
pub async fn store_two_copies(io: &Io, path: &Path, version: u16, body: &[u8]) -> Result<(), FileError> {
    let mut copy = wrap_envelope(version, body);
    copy.resize(COPY_BYTES, 0);
    let mut block = AlignedBuf::with_capacity(BLOCK_BYTES);
    block.extend_from_slice(&copy);
    block.extend_from_slice(&copy);
    io.create(path, Access::Direct).await?.write_durably_at(0, block.freeze_padded()).await
}

/// The version and body of each intact copy. A missing file has none.
pub async fn load_copies(io: &Io, path: &Path) -> Result<Vec<(u16, Vec<u8>)>, FileError> {
    let block = io.read_file(path, BLOCK_BYTES).await?.unwrap_or_default();
    let copies = block.chunks(COPY_BYTES).filter_map(unwrap_envelope);
    Ok(copies.map(|(version, body)| (version, body.to_vec())).collect())
}
