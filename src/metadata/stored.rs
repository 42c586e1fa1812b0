//! The stored form of commands and snapshots: JSON with a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::MetadataError;

/// Raise this with any change that an older broker would misread.
pub const VERSION: u64 = 2;

/// All that every format, past and future, has in common.
#[derive(Deserialize)]
struct Versioned {
    version: u64,
}

pub fn encode(value: &impl Serialize) -> Vec<u8> {
    serde_json::to_vec(value).expect("JSON can hold any metadata")
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, MetadataError> {
    match version_above(VERSION, bytes) {
        Some(found) => Err(MetadataError::NewerVersion { found, supported: VERSION }),
        None => serde_json::from_slice(bytes).map_err(|error| MetadataError::Unreadable(error.to_string())),
    }
}

/// The version of a JSON object, whatever else it holds, if that is above `known`.
pub fn version_above(known: u64, bytes: &[u8]) -> Option<u64> {
    serde_json::from_slice(bytes).ok().map(|Versioned { version }| version).filter(|&version| version > known)
}
