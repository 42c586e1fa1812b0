//! Kafka's frames: which requests are served, how their lengths are checked, and how responses are encoded.
//!
//! The `kafka-protocol` crate does the decoding, but it allocates whatever an array count asks for. So a
//! [`CheckedRequest`] exists only after the length guard has verified every count in its body. A client calls
//! [`check_response`] to do the same for what it receives.

mod apis;
mod error;
mod extended;
mod fetch;
mod frame;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod guard;
mod layout;
mod limits;
mod request;
mod response_layouts;
#[cfg(any(test, fuzzing))]
#[cfg_attr(fuzzing, allow(dead_code))]
mod samples;

mod share;
#[cfg(test)]
mod tests;

pub use apis::{APIS, advertised_versions};
pub use error::WireError;
pub use extended::{
    DescribeShareOffsetsV1, ListOffsetsResponseV11, ListOffsetsV11, ShareAcknowledgeV2, ShareFetchV2,
};
pub use fetch::{FetchResponseData, FetchedPartition, FetchedTopic, encode_fetch};
pub use frame::{ResponseFrame, encode_response};
pub use request::{CheckedRequest, RequestHead, parse_request};
pub use response_layouts::check_response;
pub use share::{
    ShareBacklog, SharePartitionData, ShareResponseData, encode_share_offsets, encode_share_response,
};
