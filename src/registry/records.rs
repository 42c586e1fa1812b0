//! The records of `_schemas`, in Confluent's JSON.
//!
//! Compaction compares keys as bytes, so their fields must keep this order.

use serde::{Deserialize, Serialize};

use super::schema::{Schema, null_as_default};
use super::settings::{Config, Mode};

/// A subject of "" stands for the whole registry. A value of `None` is a tombstone.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Version {
        subject: String,
        version: i32,
        value: Option<StoredVersion>,
    },
    Config {
        subject: String,
        value: Option<Config>,
    },
    Mode {
        subject: String,
        value: Option<Mode>,
    },
    /// Soft-deletes the versions up to this one.
    DeleteSubject {
        subject: String,
        version: i32,
    },
    /// Drops the soft-deleted versions.
    ClearSubject {
        subject: String,
    },
    /// Outlasts the schemas that had the highest ids. Other registries skip it, as their NOOP.
    HighestId(i32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredVersion {
    pub id: i32,
    #[serde(flatten)]
    pub schema: Schema,
    #[serde(default, deserialize_with = "null_as_default")]
    pub deleted: bool,
    /// Another registry wrote it.
    #[serde(skip)]
    pub is_foreign: bool,
}

#[derive(Serialize, Deserialize)]
struct Key {
    keytype: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<i32>,
    #[serde(default)]
    magic: u8,
}

/// A value repeats its key's subject and version.
#[derive(Serialize)]
struct Keyed<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    subject: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    version: Option<i32>,
    #[serde(flatten)]
    rest: T,
}

#[derive(Serialize, Deserialize)]
struct ModeValue {
    mode: Mode,
}

#[derive(Deserialize)]
struct DeleteSubjectValue {
    version: i32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct NoOpValue {
    highest_id: i32,
}

/// A key and a value.
pub type EncodedChange = (Vec<u8>, Option<Vec<u8>>);

fn encode(
    keytype: &str,
    subject: &str,
    (key_version, version): (Option<i32>, Option<i32>),
    value: Option<impl Serialize>,
) -> EncodedChange {
    let subject = Some(subject).filter(|it| !it.is_empty());
    let magic = key_version.is_some().into();
    let key =
        Key { keytype: keytype.to_owned(), subject: subject.map(str::to_owned), version: key_version, magic };
    let value = value
        .map(|rest| serde_json::to_vec(&Keyed { subject, version, rest }).expect("these are plain data"));
    (serde_json::to_vec(&key).expect("these are plain data"), value)
}

impl Change {
    pub fn encode(&self) -> EncodedChange {
        const NO_VERSION: (Option<i32>, Option<i32>) = (None, None);
        match self {
            Self::Version { subject, version, value } => {
                encode("SCHEMA", subject, (Some(*version), Some(*version)), value.as_ref())
            }
            Self::Config { subject, value } => encode("CONFIG", subject, NO_VERSION, value.as_ref()),
            Self::Mode { subject, value } => {
                encode("MODE", subject, NO_VERSION, value.map(|mode| ModeValue { mode }))
            }
            Self::DeleteSubject { subject, version } => {
                encode("DELETE_SUBJECT", subject, (None, Some(*version)), Some(()))
            }
            Self::ClearSubject { subject } => encode("CLEAR_SUBJECT", subject, NO_VERSION, Some(())),
            Self::HighestId(id) => encode("NOOP", "", NO_VERSION, Some(NoOpValue { highest_id: *id })),
        }
    }

    /// `None` for a record that has no meaning here.
    pub fn decode(key: &[u8], value: Option<&[u8]>) -> serde_json::Result<Option<Self>> {
        let Key { keytype, subject, version, .. } = serde_json::from_slice(key)?;
        let (subject, value) = (subject.unwrap_or_default(), value.filter(|it| !it.is_empty()));
        Ok(Some(match (&*keytype, version, value) {
            ("SCHEMA", Some(version), _) => {
                Self::Version { subject, version, value: value.map(serde_json::from_slice).transpose()? }
            }
            ("SCHEMA", None, _) => return Err(serde::de::Error::missing_field("version")),
            ("CONFIG", ..) => Self::Config { subject, value: value.map(serde_json::from_slice).transpose()? },
            ("MODE", ..) => {
                let value = value.map(serde_json::from_slice::<ModeValue>).transpose()?;
                Self::Mode { subject, value: value.map(|it| it.mode) }
            }
            ("DELETE_SUBJECT", _, Some(value)) => Self::DeleteSubject {
                subject,
                version: serde_json::from_slice::<DeleteSubjectValue>(value)?.version,
            },
            ("CLEAR_SUBJECT", _, Some(_)) => Self::ClearSubject { subject },
            ("NOOP", _, Some(value)) => {
                Self::HighestId(serde_json::from_slice::<NoOpValue>(value)?.highest_id)
            }
            _ => return Ok(None),
        }))
    }
}
