//! The stored form of commands and snapshots: JSON with a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::MetadataError;
use crate::protocol::types::FeatureLevel;

/// The newest that this release reads.
pub const VERSION: u64 = version_at(FeatureLevel::LATEST);

/// Each thing is stored in the oldest version that has it, so that nodes of that level can read it.
pub const fn version_at(level: FeatureLevel) -> u64 {
    level.0 as u64 + 1
}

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
