//! One request as the handlers see it, and what they return.

use std::borrow::Cow;

use serde::Serialize;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use crate::registry::access::Access;
use crate::registry::error::{RegistryError, RegistryErrorCode as Code};
use crate::registry::messages::{RegistryRequest, RegistryResponse};
use crate::registry::parser::Parser;
use crate::registry::records::Change;
use crate::registry::schema::Schema;
use crate::registry::settings::{Mode, name_of};
use crate::registry::state::{State, VersionEntry};

pub struct Outcome {
    pub response: RegistryResponse,
    /// They must be committed before the response is sent.
    pub changes: Vec<Change>,
}

pub type Handled = Result<Outcome, RegistryError>;

impl Outcome {
    pub fn of(value: impl Serialize) -> Handled {
        Self::after(Vec::new(), value)
    }

    pub fn after(changes: Vec<Change>, value: impl Serialize) -> Handled {
        Ok(Self { response: RegistryResponse::json(&value), changes })
    }
}

/// A schema in a response.
#[derive(Serialize)]
pub struct SchemaView<'a> {
    pub subject: &'a str,
    pub version: i32,
    pub id: i32,
    pub guid: Uuid,
    #[serde(flatten)]
    pub schema: Cow<'a, Schema>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleted: bool,
}

pub struct Call<'a> {
    pub state: &'a State,
    pub access: Access<'a>,
    pub parser: Parser<'a>,
    request: &'a RegistryRequest,
}

impl<'a> Call<'a> {
    pub fn new(state: &'a State, access: Access<'a>, request: &'a RegistryRequest) -> Self {
        Self { state, access, parser: Parser::new(state), request }
    }

    pub fn parameters(&self, name: &'a str) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
        let query = self.request.target.split_once('?').map_or("", |(_, query)| query);
        form_urlencoded::parse(query.as_bytes()).filter(move |(key, _)| key == name).map(|(_, value)| value)
    }

    pub fn parameter(&self, name: &'a str) -> Cow<'a, str> {
        self.parameters(name).next().unwrap_or_default()
    }

    pub fn flag(&self, name: &'a str) -> bool {
        self.parameter(name).eq_ignore_ascii_case("true")
    }

    pub fn body<T: DeserializeOwned>(&self, code: Code) -> Result<T, RegistryError> {
        let body = self.request.body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&self.request.body);
        // A map first, because a derived struct would also accept an array.
        let object = serde_json::from_slice::<serde_json::Map<_, _>>(body)
            .map_err(|error| Code::BadRequest.because(format!("The body is not a JSON object: {error}.")))?;
        serde_path_to_error::deserialize(serde_json::Value::from(object))
            .map_err(|error| code.because(format!("The body is invalid: {error}.")))
    }

    /// The part of a list that `offset` and `limit` ask for.
    pub fn page<T>(&self, items: impl Iterator<Item = T>) -> Result<impl Iterator<Item = T>, RegistryError> {
        let number = |name| match &*self.parameter(name) {
            "" => Ok(None),
            text => text.parse::<i64>().map(|it| usize::try_from(it).ok()).map_err(|_| {
                Code::BadRequest.because(format!("The parameter {name} is not a whole number."))
            }),
        };
        Ok(items
            .skip(number("offset")?.unwrap_or(0))
            .take(number("limit")?.filter(|it| *it > 0).unwrap_or(usize::MAX)))
    }

    /// The filter that `deleted` and `deletedOnly` ask for.
    pub fn shows(&self) -> impl Fn(bool) -> bool + Copy + use<> {
        let (shows_deleted, hides_live) = (self.flag("deleted"), self.flag("deletedOnly"));
        move |is_deleted| if is_deleted { shows_deleted || hides_live } else { !hides_live }
    }

    pub fn view<'b>(&self, entry: VersionEntry<'b>) -> Result<SchemaView<'b>, RegistryError> {
        let (((subject, version), stored), form) = (entry, self.parameter("format"));
        let mut schema = Cow::Borrowed(&stored.registered.schema);
        if !form.is_empty()
            && let Some(text) = self.parser.parse_stored(entry)?.formatted(&form)
        {
            schema.to_mut().text = text;
        }
        let (id, guid) = (stored.registered.id, stored.registered.guid);
        Ok(SchemaView { subject, version: *version, id, guid, schema, deleted: stored.is_deleted })
    }

    pub fn bare_text(&self, entry: VersionEntry) -> Handled {
        Ok(Outcome {
            response: RegistryResponse::ok(self.view(entry)?.schema.into_owned().text),
            changes: Vec::new(),
        })
    }

    /// The latest version is never a soft-deleted one.
    pub fn find_version(
        &self,
        subject: &str,
        version: &str,
        with_deleted: bool,
    ) -> Result<VersionEntry<'a>, RegistryError> {
        let number = version_number(version)?;
        self.require_subject(subject, with_deleted)?;
        let found = match number {
            Some(number) => {
                self.state.version(&(subject.into(), number)).filter(|(_, it)| with_deleted || !it.is_deleted)
            }
            None => self.state.live_versions_of(subject).next_back(),
        };
        found.ok_or_else(|| no_version(number.unwrap_or(-1)))
    }

    pub fn require_subject(&self, subject: &str, with_deleted: bool) -> Result<(), RegistryError> {
        let exists = self.state.versions_of(subject).rev().any(|(_, it)| with_deleted || !it.is_deleted);
        exists.then_some(()).ok_or_else(|| no_subject(subject))
    }

    pub fn require_writable(&self, subject: &str) -> Result<Mode, RegistryError> {
        match self.state.mode_for(subject) {
            mode @ (Mode::ReadOnly | Mode::ReadOnlyOverride) => {
                Err(wrong_mode(subject, mode, "changes are refused"))
            }
            mode => Ok(mode),
        }
    }

    pub fn require_room(&self) -> Result<(), RegistryError> {
        let limit = self.state.capacity_bytes;
        (self.state.size_bytes() < limit).then_some(()).ok_or_else(|| {
            Code::NotPermitted.because(format!(
                "The registry has reached its limit of {limit} bytes. Delete versions permanently, or raise memory.limit.bytes."
            ))
        })
    }
}

/// `None` for the latest.
pub fn version_number(version: &str) -> Result<Option<i32>, RegistryError> {
    match version.parse() {
        Ok(number @ 1..) => Ok(Some(number)),
        Ok(-1) => Ok(None),
        _ if version.eq_ignore_ascii_case("latest") => Ok(None),
        _ => Err(Code::InvalidVersion
            .because(format!("The version '{version}' is neither a positive number nor 'latest'."))),
    }
}

pub fn no_subject(subject: &str) -> RegistryError {
    Code::SubjectNotFound.because(format!("Subject '{subject}' not found."))
}

pub fn no_version(number: i32) -> RegistryError {
    Code::VersionNotFound.because(format!("Version {number} not found."))
}

pub fn wrong_mode(subject: &str, mode: Mode, consequence: &str) -> RegistryError {
    let scope = if subject.is_empty() { "The registry".to_owned() } else { format!("Subject '{subject}'") };
    Code::NotPermitted.because(format!("{scope} is in mode {}, so {consequence}.", name_of(mode)))
}
