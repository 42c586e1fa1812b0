//! Decompression: size limits, framing and damaged streams.

use std::io::Write;

use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;

const COMPRESSING: [Codec; 4] = [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd];

fn compressed(codec: Codec, plain: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    codec.compress(plain, &mut out).unwrap();
    out
}

fn inflated(codec: Codec, input: &[u8], max_bytes: usize) -> Result<Vec<u8>, BatchError> {
    Inflater::default().inflate(codec, input, max_bytes).map(<[u8]>::to_vec)
}

fn is_refused(codec: Codec, input: &[u8]) -> bool {
    matches!(inflated(codec, input, CAP), Err(BatchError::Compression { .. }))
}

#[test]
fn the_cap_is_exact_and_the_inflater_survives_it() {
    let mut inflater = Inflater::default();
    for codec in COMPRESSING {
        for size_bytes in [100, 5 << 20] {
            let plain = vec![7; size_bytes];
            let input = compressed(codec, &plain);
            let max_bytes = size_bytes - 1;
            let over = inflater.inflate(codec, &input, max_bytes).err();
            assert_eq!(over, Some(BatchError::InflatedTooLarge { max_bytes }), "{codec}");
            assert!(inflater.inflate(codec, &input, size_bytes) == Ok(&plain[..]), "{codec}");
        }
    }
}

#[test]
fn verifying_leaves_no_large_buffer_behind() {
    for codec in COMPRESSING {
        let large = batch(codec, &[NOW], &vec![0; 3 << 20]);
        for (max_inflated_bytes, fits) in [(2 << 20, false), (4 << 20, true)] {
            let mut inflater = Inflater::default();
            let outcome =
                verify(large.clone(), &ValidationRules { max_inflated_bytes, ..RULES }, &mut inflater);
            assert_eq!(outcome.is_ok(), fits, "{codec}");
            assert!(inflater.held_bytes() <= 1 << 20, "{codec}");
        }
    }
}

#[test]
fn a_truncated_stream_or_one_with_trailing_bytes_is_refused() {
    for codec in COMPRESSING {
        let whole = compressed(codec, &b"some text, ".repeat(20));
        for length in 1..whole.len() {
            assert!(is_refused(codec, &whole[..length]), "{codec} cut to {length}");
        }
        assert!(is_refused(codec, &[&whole[..], b"more"].concat()), "{codec}");
    }
}

#[test]
fn snappy_is_read_in_xerial_framing() {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for part in [&b"first "[..], b"second"] {
        let block = compressed(Codec::Snappy, part);
        framed.extend((block.len() as u32).to_be_bytes());
        framed.extend(block);
    }
    assert_eq!(inflated(Codec::Snappy, &framed, 12).unwrap(), b"first second");
    assert_eq!(inflated(Codec::Snappy, &framed, 11), Err(BatchError::InflatedTooLarge { max_bytes: 11 }));
    assert!(is_refused(Codec::Snappy, &framed[..framed.len() - 1]));
}

#[test]
fn a_size_that_snappy_only_declares_is_not_allocated() {
    let mut inflater = Inflater::default();
    let half_a_mebibyte = [0x80, 0x80, 0x20, 0, 0];
    assert!(inflater.inflate(Codec::Snappy, &half_a_mebibyte, usize::MAX).is_err());
    assert_eq!(inflater.held_bytes(), 0);
}

#[test]
fn streamed_zstd_with_a_huge_window_needs_no_window() {
    // No content size, a window of 1 GiB, and one raw block.
    let frame = [&[0x28, 0xb5, 0x2f, 0xfd, 0x00, 20 << 3, (4 << 3) | 1, 0, 0][..], b"text"].concat();
    let mut inflater = Inflater::default();
    assert_eq!(inflater.inflate(Codec::Zstd, &frame, 100).unwrap(), b"text");
    assert!(inflater.held_bytes() <= 100);
}

#[test]
fn lz4_with_linked_blocks_is_refused_because_java_cannot_read_it() {
    let mut encoder =
        FrameEncoder::with_frame_info(FrameInfo::new().block_mode(BlockMode::Linked), Vec::new());
    encoder.write_all(b"text").unwrap();
    assert!(is_refused(Codec::Lz4, &encoder.finish().unwrap()));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(4000))]

    #[test]
    fn a_mutated_stream_stays_within_the_cap(
        codec in select(&COMPRESSING[..]),
        edits in prop::collection::vec((any::<Index>(), any::<u8>()), 1..4),
    ) {
        const SMALL_CAP: usize = 4096;
        let mut input = compressed(codec, &b"some text, ".repeat(370));
        for (position, byte) in edits {
            *position.get_mut(&mut input) = byte;
        }
        let mut inflater = Inflater::default();
        let size_bytes = inflater.inflate(codec, &input, SMALL_CAP).map_or(0, <[u8]>::len);
        prop_assert!(size_bytes <= SMALL_CAP);
        prop_assert!(inflater.held_bytes() <= 2 * (SMALL_CAP + 1));
    }
}
