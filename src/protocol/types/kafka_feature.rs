//! Kafka's feature flags (KIP-584), from which clients learn what they may use.

use serde::{Deserialize, Serialize};

/// The names of the variants are the stored format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KafkaFeature {
    /// Level 1 is the consumer group protocol of KIP-848.
    Group,
    /// Level 2 is a producer epoch for each transaction.
    Transaction,
    /// Level 1 is the share groups of KIP-932.
    Share,
}

impl KafkaFeature {
    pub const ALL: [Self; 3] = [Self::Group, Self::Transaction, Self::Share];

    pub fn name(self) -> &'static str {
        match self {
            Self::Group => "group.version",
            Self::Transaction => "transaction.version",
            Self::Share => "share.version",
        }
    }

    /// The lowest level is 0, which turns the feature off.
    pub fn max_level(self) -> i16 {
        match self {
            Self::Group | Self::Share => 1,
            Self::Transaction => 2,
        }
    }
}
