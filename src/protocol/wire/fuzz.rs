//! Whatever passes the guard, the decoder reads to the same end. The fuzzer's limit on memory catches a count that it missed.

use bytes::Bytes;

use super::{check_reply, parse_request, samples};

pub fn seeds() -> Vec<Vec<u8>> {
    samples::all().iter().map(|sample| sample.frame().to_vec()).collect()
}

pub fn run(bytes: &[u8]) {
    if let [key, version, body @ ..] = bytes {
        drop(check_reply((*key).into(), (*version).into(), body));
    }
    if let Ok(request) = parse_request(Bytes::copy_from_slice(bytes)) {
        let (api, version) = (request.head.api, request.head.version);
        let unread = (samples::sample(api, version).decode)(request.body, version);
        assert_eq!(unread.unwrap_or(0), 0, "the decoder has lost step with the guard");
    }
}
