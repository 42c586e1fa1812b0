//! Messages whose newest version the `kafka-protocol` crate lacks. Each is the crate's version with a few bytes added.

use anyhow::{Context, Result};
use kafka_protocol::messages::{
    DescribeShareGroupOffsetsRequest, ListOffsetsRequest, ListOffsetsResponse, ShareAcknowledgeRequest,
    ShareFetchRequest, ShareFetchResponse,
};
use kafka_protocol::protocol::buf::{ByteBuf, ByteBufMut};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message, Request, VersionRange};

use crate::protocol::varint;

/// `added` comes after the group id, the member id and `AFTER_BYTES` more.
#[derive(Clone, Debug)]
pub struct Extended<T, const AFTER_BYTES: usize, const ADDED_BYTES: usize> {
    pub base: T,
    /// Zeros in the earlier versions.
    added: [u8; ADDED_BYTES],
}

pub type ShareFetchV2 = Extended<ShareFetchRequest, 24, 2>;
pub type ShareAcknowledgeV2 = Extended<ShareAcknowledgeRequest, 4, 1>;
pub type DescribeShareOffsetsV1 = Extended<DescribeShareGroupOffsetsRequest, 0, 0>;
pub type ListOffsetsV11 = Extended<ListOffsetsRequest, 0, 0>;
pub type ListOffsetsResponseV11 = Extended<ListOffsetsResponse, 0, 0>;

impl ShareFetchV2 {
    pub fn with_flags(self, is_record_limit: bool, is_renewal: bool) -> Self {
        Self { added: [is_record_limit.into(), is_renewal.into()], ..self }
    }

    /// 0 lets the broker round up to whole batches, and 1 makes `max_records` a strict limit.
    pub fn acquire_mode(&self) -> u8 {
        self.added[0]
    }

    pub fn is_renewal(&self) -> bool {
        self.added[1] != 0
    }
}

impl ShareAcknowledgeV2 {
    pub fn is_renewal(&self) -> bool {
        self.added[0] != 0
    }
}

impl Request for ShareFetchV2 {
    const KEY: i16 = ShareFetchRequest::KEY;
    type Response = Extended<ShareFetchResponse, 0, 0>;
}

impl<T: Message, const AFTER_BYTES: usize, const ADDED_BYTES: usize> Extended<T, AFTER_BYTES, ADDED_BYTES> {
    /// Where the added bytes go in `body`, if `version` has any.
    fn position_in(body: &[u8], version: i16) -> Result<Option<usize>> {
        if ADDED_BYTES == 0 || version <= T::VERSIONS.max {
            return Ok(None);
        }
        let mut rest = body;
        let mut skip_string = || {
            let length = varint::take_unsigned(&mut rest)?.saturating_sub(1);
            rest.split_off(..length as usize)
        };
        let after = skip_string().and_then(|_| skip_string()).and_then(|_| rest.get(AFTER_BYTES..));
        Ok(Some(body.len() - after.context("the message is cut short")?.len()))
    }
}

impl<T, const AFTER_BYTES: usize, const ADDED_BYTES: usize> From<T>
    for Extended<T, AFTER_BYTES, ADDED_BYTES>
{
    fn from(base: T) -> Self {
        Self { base, added: [0; ADDED_BYTES] }
    }
}

impl<T: Message, const AFTER_BYTES: usize, const ADDED_BYTES: usize> Message
    for Extended<T, AFTER_BYTES, ADDED_BYTES>
{
    const VERSIONS: VersionRange = VersionRange { min: T::VERSIONS.min, max: T::VERSIONS.max + 1 };
    const DEPRECATED_VERSIONS: Option<VersionRange> = None;
}

impl<T: HeaderVersion, const AFTER_BYTES: usize, const ADDED_BYTES: usize> HeaderVersion
    for Extended<T, AFTER_BYTES, ADDED_BYTES>
{
    fn header_version(version: i16) -> i16 {
        T::header_version(version)
    }
}

impl<T: Message + Encodable, const AFTER_BYTES: usize, const ADDED_BYTES: usize> Encodable
    for Extended<T, AFTER_BYTES, ADDED_BYTES>
{
    fn encode<B: ByteBufMut>(&self, out: &mut B, version: i16) -> Result<()> {
        let mut body = Vec::new();
        self.base.encode(&mut body, version.min(T::VERSIONS.max))?;
        if let Some(position) = Self::position_in(&body, version)? {
            body.splice(position..position, self.added);
        }
        out.put_slice(&body);
        Ok(())
    }

    fn compute_size(&self, version: i16) -> Result<usize> {
        let added_bytes = if version > T::VERSIONS.max { ADDED_BYTES } else { 0 };
        Ok(self.base.compute_size(version.min(T::VERSIONS.max))? + added_bytes)
    }
}

impl<T: Message + Decodable, const AFTER_BYTES: usize, const ADDED_BYTES: usize> Decodable
    for Extended<T, AFTER_BYTES, ADDED_BYTES>
{
    fn decode<B: ByteBuf>(input: &mut B, version: i16) -> Result<Self> {
        let (body, base_version) = (input.peek_bytes(0..input.remaining()), version.min(T::VERSIONS.max));
        let Some(position) = Self::position_in(&body, version)? else {
            return T::decode(input, base_version).map(Self::from);
        };
        let (added, after) = body[position..].split_first_chunk().context("the message is cut short")?;
        let mut without = bytes::Bytes::from([&body[..position], after].concat());
        let base = T::decode(&mut without, base_version)?;
        input.advance(body.len() - without.len());
        Ok(Self { base, added: *added })
    }
}
