//! What the cluster knows of itself: an image, built by applying a durable log of commands in order.
//!
//! The same commands always give the same image. Ids and placements are chosen before a command is written.

mod command;
mod error;
mod image;

pub use command::Command;
pub use error::MetadataError;
pub use image::{Image, Topic};

#[cfg(test)]
mod tests;
