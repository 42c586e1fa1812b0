//! Encodes a response as a frame that is ready for a vectored write.

use bytes::{BufMut, Bytes};
use kafka_protocol::protocol::{Encodable, HeaderVersion};

use super::{RequestHead, WireError};

const SIZE_BYTES: usize = 4;
/// The size, the correlation id and an empty list of tagged fields.
const MAX_HEADER_BYTES: usize = SIZE_BYTES + 4 + 1;

/// One response with its size prefix. No chunk is empty.
#[derive(Clone, Debug)]
pub struct ResponseFrame {
    chunks: Vec<Bytes>,
    size_bytes: usize,
}

impl ResponseFrame {
    /// A size and a token without a header, as SASL uses after SaslHandshake v0.
    pub fn raw_sasl_token(token: &[u8]) -> Self {
        let frame = [&(token.len() as u32).to_be_bytes(), token].concat();
        Self { size_bytes: frame.len(), chunks: vec![frame.into()] }
    }

    /// The size prefix included.
    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn into_chunks(self) -> Vec<Bytes> {
        self.chunks
    }

    /// Without the size prefix, for a caller in this process.
    pub fn into_chunks_without_size(mut self) -> Vec<Bytes> {
        self.chunks[0] = self.chunks[0].slice(SIZE_BYTES..);
        self.chunks
    }
}

/// Encodes a response into one buffer, and records where the payloads are to be inserted.
pub(super) struct FrameWriter {
    pub out: Vec<u8>,
    payloads: Vec<(usize, Bytes)>,
}

impl FrameWriter {
    pub fn new(correlation_id: i32, header_version: i16, body_capacity: usize) -> Self {
        let mut out = Vec::with_capacity(MAX_HEADER_BYTES + body_capacity);
        out.put_bytes(0, SIZE_BYTES);
        out.put_i32(correlation_id);
        if header_version >= 1 {
            out.put_u8(0);
        }
        Self { out, payloads: Vec::new() }
    }

    pub fn splice(&mut self, payload: Bytes) {
        if !payload.is_empty() {
            self.payloads.push((self.out.len(), payload));
        }
    }

    pub fn finish(self) -> Result<ResponseFrame, WireError> {
        let Self { mut out, payloads } = self;
        let size_bytes = out.len() + payloads.iter().map(|(_, payload)| payload.len()).sum::<usize>();
        let size =
            i32::try_from(size_bytes - SIZE_BYTES).map_err(|_| WireError::ResponseTooLarge(size_bytes))?;
        out[..SIZE_BYTES].copy_from_slice(&size.to_be_bytes());

        let mut rest = Bytes::from(out);
        let mut chunks = Vec::with_capacity(2 * payloads.len() + 1);
        let mut taken = 0;
        for (position, payload) in payloads {
            if position > taken {
                chunks.push(rest.split_to(position - taken));
                taken = position;
            }
            chunks.push(payload);
        }
        if !rest.is_empty() {
            chunks.push(rest);
        }
        Ok(ResponseFrame { chunks, size_bytes })
    }
}

/// Fails if `response` sets a field that the request's version lacks and may not leave out.
pub fn encode_response<T: Encodable + HeaderVersion>(
    head: &RequestHead,
    response: &T,
) -> Result<ResponseFrame, WireError> {
    let RequestHead { api, version, correlation_id, .. } = *head;
    let failure = |cause| WireError::Encode { api, version, cause: format!("{cause:#}") };
    let body_bytes = response.compute_size(version).map_err(failure)?;
    let mut writer = FrameWriter::new(correlation_id, T::header_version(version), body_bytes);
    response.encode(&mut writer.out, version).map_err(failure)?;
    writer.finish()
}
