//! From a frame to a request that is safe to decode.

use bytes::{Buf, Bytes};
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::apis::Api;
use super::guard::LengthGuard;
use super::{APIS, WireError};

/// The API key, the version and the correlation id.
const FIXED_HEADER_BYTES: usize = 8;
const MAX_LOGGED_ID_CHARS: usize = 100;

/// The request's header fields, which its response needs. It does not keep the frame in memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<StrBytes>,
}

#[derive(Debug)]
pub struct CheckedRequest {
    pub head: RequestHead,
    /// The number of array elements and tagged fields. The memory that decoding allocates grows with it.
    pub element_count: usize,
    pub(super) body: Bytes,
}

impl CheckedRequest {
    pub fn size_bytes(&self) -> usize {
        self.body.len()
    }

    /// `T` must be the request type of `head.api`. Strings and payloads in it keep the whole frame alive.
    pub fn decode<T: Decodable>(&self) -> Result<T, WireError> {
        let RequestHead { api, version, .. } = self.head;
        T::decode(&mut self.body.clone(), version).map_err(|cause| WireError::Decode {
            api,
            version,
            cause: format!("{cause:#}"),
        })
    }
}

/// `frame` comes without its size prefix.
pub fn parse_request(frame: Bytes) -> Result<CheckedRequest, WireError> {
    let Some((mut fixed, rest)) = frame.split_at_checked(FIXED_HEADER_BYTES) else {
        return Err(WireError::ShortHeader(frame.len()));
    };
    let (key, version, correlation_id) = (fixed.get_i16(), fixed.get_i16(), fixed.get_i32());
    let api = find_api(key, version, correlation_id, rest)?;

    let mut guard = LengthGuard::new(api.key, version, rest);
    // Like Kafka, take any bytes for a client id: it only labels things.
    let client_id = guard.header()?.map(|id| StrBytes::from_string(String::from_utf8_lossy(id).into_owned()));
    let body_start = frame.len() - guard.unread_bytes();
    guard.body(api.request)?;
    // Kafka ignores bytes after the last field, so some clients may send them by mistake.
    let body_end = frame.len() - guard.unread_bytes();

    Ok(CheckedRequest {
        head: RequestHead { api: api.key, version, correlation_id, client_id },
        element_count: guard.element_count(),
        body: frame.slice(body_start..body_end),
    })
}

fn find_api(key: i16, version: i16, correlation_id: i32, rest: &[u8]) -> Result<&'static Api, WireError> {
    let Some(api) = APIS.iter().find(|api| api.key as i16 == key) else {
        return Err(ApiKey::try_from(key).map_or(WireError::UnknownApi(key), WireError::UnservedApi));
    };
    if api.key == ApiKey::ApiVersions && version > api.newest {
        return Err(WireError::ApiVersionsTooNew { correlation_id });
    }
    if !(api.oldest..=api.newest).contains(&version) {
        let client_id =
            LengthGuard::new(api.key, version, rest).header().unwrap_or_default().unwrap_or_default();
        return Err(WireError::UnservedVersion {
            client_id: String::from_utf8_lossy(client_id).chars().take(MAX_LOGGED_ID_CHARS).collect(),
            api: api.key,
            version,
            oldest: api.oldest,
            newest: api.newest,
        });
    }
    Ok(api)
}
