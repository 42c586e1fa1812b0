//! Everything that changes the active segment.
//!
//! An append (`append`, `follower_append`) goes either straight to the segment's file (`segment_write`) or to the
//! write-ahead log and the `write_buffer`. `flush` writes that buffer to the file, and `sync` makes the file durable.

pub mod append;
pub mod append_group;
mod flush;
mod follower_append;
pub mod preallocation;
pub mod reuse;
mod roll;
mod segment_write;
mod sync;
mod truncate;
pub mod write_buffer;
