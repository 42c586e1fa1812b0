//! Fuzz target: the decoder must consume exactly the bytes that the length guard accepted. If the guard
//! misses an array count, the fuzzer's memory limit catches the allocation.

use bytes::Bytes;

use super::{check_response, parse_request, samples};

pub fn seeds() -> Vec<Vec<u8>> {
    samples::all().iter().map(|sample| sample.frame().to_vec()).collect()
}

pub fn run(bytes: &[u8]) {
    if let [key, version, body @ ..] = bytes {
        drop(check_response((*key).into(), (*version).into(), body));
    }
    if let Ok(request) = parse_request(Bytes::copy_from_slice(bytes)) {
        let (api, version) = (request.head.api, request.head.version);
        let unread = (samples::sample(api, version).decode)(request.body, version);
        assert_eq!(
            unread.unwrap_or(0),
            0,
            "the decoder and the length guard disagree about where the request ends"
        );
    }
}
