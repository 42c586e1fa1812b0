//! Varints: unsigned ones for the flexible encoding, zigzag ones for the record format, and byte strings with
//! a varint length.
//!
//! They are written by hand because verifying a produced batch spends most of its time on them.

use bytes::BufMut;

const MAX_BYTES: usize = 10;
pub const MAX_INT_BYTES: usize = 5;

/// Nearly all varints have one or two bytes. Inlining is forced, and the longer ones are kept out of line, so that
/// parsing a record stays in registers.
#[inline(always)]
fn take_up_to<T: From<u16> + TryFrom<u64>>(input: &mut &[u8], max_bytes: usize) -> Option<T> {
    let value;
    (value, *input) = match **input {
        [low @ ..0x80, ref rest @ ..] => (u16::from(low).into(), rest),
        [low, high @ ..0x80, ref rest @ ..] => ((u16::from(low & 0x7f) | u16::from(high) << 7).into(), rest),
        _ => {
            let (value, rest) = split_longer(input, max_bytes)?;
            (value.try_into().ok()?, rest)
        }
    };
    Some(value)
}

#[cold]
#[inline(never)]
fn split_longer(input: &[u8], max_bytes: usize) -> Option<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(max_bytes).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            return Some((value, &input[index + 1..]));
        }
    }
    None
}

/// `None` if it is cut short, or does not fit 32 bits.
#[inline(always)]
pub fn take_unsigned(input: &mut &[u8]) -> Option<u32> {
    take_up_to(input, MAX_INT_BYTES)
}

#[inline(always)]
pub fn take_long(input: &mut &[u8]) -> Option<i64> {
    let zigzag: u64 = take_up_to(input, MAX_BYTES)?;
    Some((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}

#[inline(always)]
pub fn take_int(input: &mut &[u8]) -> Option<i32> {
    let zigzag = take_unsigned(input)?;
    Some((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32))
}

/// `None` for bad framing, `Some(None)` for null.
#[inline(always)]
pub fn take_bytes<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    // An even zigzag number is twice a length, and 1 stands for -1.
    match take_unsigned(input)? {
        twice if twice % 2 == 0 => input.split_off(..twice as usize / 2).map(Some),
        1 => Some(None),
        _ => None,
    }
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

#[inline]
pub fn put_unsigned(out: &mut impl BufMut, value: usize) {
    encode(value as u64, |byte| out.put_u8(byte));
}

#[inline]
pub fn put(out: &mut Vec<u8>, value: i64) {
    encode(zigzag(value), |byte| out.push(byte));
}

#[inline(always)]
fn encode(mut rest: u64, mut push: impl FnMut(u8)) {
    while rest >= 0x80 {
        push(rest as u8 | 0x80);
        rest >>= 7;
    }
    push(rest as u8);
}

#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.extend_from_slice(bytes.unwrap_or_default());
}

#[inline]
pub fn size(value: i64) -> usize {
    (zigzag(value) | 1).ilog2() as usize / 7 + 1
}

#[inline]
pub fn size_with_bytes(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(size(-1), |bytes| size(bytes.len() as i64) + bytes.len())
}
