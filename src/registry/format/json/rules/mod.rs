//! Confluent's rules for one pair of nodes, under its default (strict) policy. Its "original" is the writer.

mod combined;
mod containers;
mod judge;
mod scalars;
mod shapes;

pub use judge::Cause;
pub use shapes::{explain, holds};
