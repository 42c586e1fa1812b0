//! The envelope around a summary or a checkpoint on disk: checksum, version, length, body.

use bytes::Buf;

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
