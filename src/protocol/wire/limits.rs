//! The limit that bounds the memory for decoding one request.

/// The maximum number of array elements and tagged fields in one request. One byte on the wire can become a
/// hundred in memory, so limiting the frame's size is not enough.
pub const MAX_ELEMENTS: usize = 200_000;
