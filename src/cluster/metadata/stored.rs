//! The stored form of commands and snapshots: JSON with a version.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::MetadataError;
use crate::protocol::types::FeatureLevel;

/// The newest format version that this release reads.
pub const VERSION: u64 = version_at(FeatureLevel::LATEST);

/// Each command or snapshot uses the oldest format version that can express it, so that nodes of that feature
/// level can read it.
pub const fn version_at(level: FeatureLevel) -> u64 {
    level.0 as u64 + 1
}

/// The one field that every format version has.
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

/// The `version` field of a JSON object, if it is above `known`. Other fields are ignored.
pub fn version_above(known: u64, bytes: &[u8]) -> Option<u64> {
    serde_json::from_slice(bytes).ok().map(|Versioned { version }| version).filter(|&version| version > known)
}
