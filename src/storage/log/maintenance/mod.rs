//! Background work on a log's older data: retention and scrubbing. Compaction is in `compaction`.

mod retention;
mod scrub;
