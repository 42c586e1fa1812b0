//! Whether a schema is registered for a topic, which checking on produce asks.

use serde::{Deserialize, Serialize};

use super::parser::Parser;
use super::schema_id::{RecordPart, SchemaId};
use super::state::State;
use super::subject;
use crate::config::SubjectNameStrategy;
use crate::protocol::types::TopicName;

const MAX_QUICK_NAMES: usize = 100;

/// The claim of a record's key or value to have this schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SchemaUse {
    pub topic: TopicName,
    pub part: RecordPart,
    pub strategy: SubjectNameStrategy,
    pub id: SchemaId,
}

impl SchemaUse {
    /// Whether a version that is not deleted has the schema, under the subject that the strategy gives. `None` if that
    /// takes a parser, and there is none.
    pub fn is_registered(&self, state: &State, parser: Option<&Parser>) -> Option<bool> {
        let is_live = |subject: &str| state.with_id_under(self.id, subject).any(|(_, it)| !it.is_deleted);
        let prefix = match self.strategy {
            SubjectNameStrategy::Topic => {
                return Some(is_live(&format!("{}-{}", self.topic, self.part.name())));
            }
            SubjectNameStrategy::Record => String::new(),
            SubjectNameStrategy::TopicRecord => format!("{}-", self.topic),
        };
        let entry = match self.id {
            SchemaId::Id(id) => state.with_id_in(id, "").next(),
            SchemaId::Guid(guid) => state.with_guid(guid).next(),
        };
        let Some(entry @ (_, version)) = entry else { return Some(false) };
        let names = match version
            .registered
            .record_names
            .get()
            .filter(|names| parser.is_some() || names.len() <= MAX_QUICK_NAMES)
        {
            Some(names) => names,
            None => match parser?.parse_stored(entry) {
                Ok(parsed) => version.registered.record_names.get_or_init(|| parsed.record_names()),
                Err(_) => return Some(false),
            },
        };
        Some(
            names
                .iter()
                .any(|name| subject::context_of(name).is_empty() && is_live(&format!("{prefix}{name}"))),
        )
    }
}
