//! Kafka's frames: which requests are served, the guard that they pass, and how replies are encoded.
//!
//! The `kafka-protocol` crate does the decoding, but it allocates whatever an array count asks for.
//! So a [`Request`] exists only once its body has been walked and every count has proved true.
//! A client has [`check_reply`] do the same for what it receives.

mod apis;
mod error;
mod fetch;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod layout;
mod reply;
mod request;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
mod samples;

#[cfg(test)]
mod tests;

pub use apis::{APIS, advertised};
pub use error::WireError;
pub use fetch::{FetchReply, FetchedPartition, FetchedTopic, encode_fetch};
pub use frame::{Frame, encode_response};
pub use guard::MAX_ELEMENTS;
pub use reply::check_reply;
pub use request::{Request, RequestHead, parse_request};
