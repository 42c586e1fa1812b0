//! The cluster's feature level, which lets nodes of different releases run side by side.
//!
//! Whatever an earlier release would refuse or misread belongs to a new level, and is neither sent nor stored
//! until the cluster is at that level. `MetadataCommand::required_level`,
//! `ControllerRequest::required_level` and `Setting::since` say which.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct FeatureLevel(pub i16);

impl FeatureLevel {
    /// The feature's name in ApiVersions.
    pub const NAME: &str = "ringlane.version";

    pub const FIRST: Self = Self(1);
    /// docs/how-to/upgrade.md lists what each level adds.
    pub const SECOND: Self = Self(2);
    pub const LATEST: Self = Self::SECOND;

    pub fn is_first(&self) -> bool {
        *self == Self::FIRST
    }
}

impl Default for FeatureLevel {
    fn default() -> Self {
        Self::FIRST
    }
}

impl fmt::Display for FeatureLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The levels at which a node can run. A node that announces none supports only the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FeatureLevelRange {
    pub min: FeatureLevel,
    pub max: FeatureLevel,
}

impl FeatureLevelRange {
    pub const SUPPORTED: Self = Self { min: FeatureLevel::FIRST, max: FeatureLevel::LATEST };

    pub fn contains(self, level: FeatureLevel) -> bool {
        (self.min..=self.max).contains(&level)
    }
}
