//! Background work on a log's older data: retention and scrubbing. Compaction is in `compaction`.

pub mod retention;
mod scrub;
