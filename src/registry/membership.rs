//! Whether a schema is registered for a topic, which checking on produce asks.

use serde::{Deserialize, Serialize};

use super::parser::Parser;
use super::schema_id::{RecordPart, SchemaId};
use super::state::{State, VersionEntry};
use super::subject;
use crate::config::SubjectNameStrategy;
use crate::protocol::types::TopicName;

/// The claim of a record's key or value to have this schema.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SchemaUse {
    pub topic: TopicName,
    pub part: RecordPart,
    pub strategy: SubjectNameStrategy,
    pub id: SchemaId,
}

impl SchemaUse {
    /// Whether a version that is not deleted has the schema, under the subject that the strategy gives.
    pub fn is_registered(&self, state: &State) -> bool {
        let has_id = |(_, version): VersionEntry| match self.id {
            SchemaId::Id(id) => version.registered.id == id,
            SchemaId::Guid(guid) => version.registered.guid == guid,
        };
        let subjects = self.subjects(state);
        subjects.iter().any(|it| subject::context_of(it).is_empty() && state.live_versions_of(it).any(has_id))
    }

    fn subjects(&self, state: &State) -> Vec<String> {
        let record_names = || {
            let entry = match self.id {
                SchemaId::Id(id) => state.with_id_in(id, "").next(),
                SchemaId::Guid(guid) => state.with_guid(guid).next(),
            };
            let parsed = entry.and_then(|entry| Parser::new(state).parse_stored(entry).ok());
            parsed.map_or(Vec::new(), |parsed| parsed.record_names())
        };
        match self.strategy {
            SubjectNameStrategy::Topic => vec![format!("{}-{}", self.topic, self.part.name())],
            SubjectNameStrategy::Record => record_names(),
            SubjectNameStrategy::TopicRecord => {
                record_names().iter().map(|it| format!("{}-{it}", self.topic)).collect()
            }
        }
    }
}
