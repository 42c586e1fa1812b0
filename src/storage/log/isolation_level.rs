//! The two isolation levels of a read.

/// How much of a log a consumer asks to see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IsolationLevel {
    ReadUncommitted,
    ReadCommitted,
}

impl IsolationLevel {
    /// An unknown level is treated as `read_committed`.
    pub fn of_level(level: i8) -> Self {
        if level == 0 { Self::ReadUncommitted } else { Self::ReadCommitted }
    }
}
