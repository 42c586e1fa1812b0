//! What the registry and the commands need from a schema format, and the bounds that all formats share.

/// Of one schema's text.
pub const MAX_SCHEMA_BYTES: usize = 1_000_000;
/// Of brackets in a schema's text, and of values in a record.
pub const MAX_NESTING: usize = 100;
/// The memory that a parser's tree may take for each byte of its input.
const PARSED_BYTES_PER_BYTE: usize = 16;
/// The schemas that one refers to, directly or not.
pub const MAX_REFERENCES: usize = 1000;
/// Of their texts together.
pub const MAX_REFERENCED_BYTES: usize = 4_000_000;
/// Of the JSON of a schema and its references together. One may take 700 bytes of memory.
pub const MAX_SCHEMA_VALUES: usize = 250_000;
/// A comparison reports no more than this.
pub const MAX_INCOMPATIBILITIES: usize = 100;
/// Within these bounds, a format needs no more stack than this.
pub const STACK_BYTES: usize = 64 << 20;

/// What a request starts with, and the most that one comparison gets. This bounds its memory too.
const MAX_STEPS: usize = 10_000_000;
/// What each comparison adds, so that a long history of ordinary versions does not run out.
const STEPS_PER_COMPARISON: usize = 2000;

/// The work that the comparisons of one request have left. A step takes less than a microsecond.
#[derive(Clone)]
pub struct Steps(Option<usize>);

impl Default for Steps {
    fn default() -> Self {
        Self(Some(MAX_STEPS))
    }
}

impl Steps {
    /// Not one of Confluent's rules: a comparison reached a bound.
    pub const RULE: &str = "SCHEMA_TOO_COMPLEX";

    pub fn start_comparison(&mut self) {
        self.0 = self.0.map(|left| MAX_STEPS.min(left + STEPS_PER_COMPARISON));
    }

    /// False from the moment that they run out.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.0 = self.0.and_then(|left| left.checked_sub(steps));
        self.0.is_some()
    }

    pub fn too_complex() -> Incompatibility {
        let description = format!("The request's comparisons take more than {MAX_STEPS} steps.");
        Incompatibility { rule: Self::RULE, description }
    }
}

/// One line that names the field, or the line and column, and the rule.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct FormatError(pub String);

/// A schema that another refers to.
#[derive(Clone, Copy)]
pub struct Dependency<'a> {
    /// A full name in Avro, an import's path in Protobuf, and a `$ref`'s URI in JSON Schema.
    pub name: &'a str,
    pub text: &'a str,
}

/// Why a reader cannot read what a writer wrote.
#[derive(Clone, Debug, PartialEq)]
pub struct Incompatibility {
    /// Confluent's name for the rule, such as `READER_FIELD_MISSING_DEFAULT_VALUE`.
    pub rule: &'static str,
    /// A sentence that names the field. It calls the two schemas the reader and the writer.
    pub description: String,
}

/// A parsed schema. Nothing here reaches the network or a file.
pub trait Format: Sized {
    /// `dependencies` has each indirect one too, and each comes after those that it refers to.
    fn parse(text: &str, dependencies: &[Dependency]) -> Result<Self, FormatError>;

    /// The text that is stored. It is the same for schemas that differ only in their spelling.
    fn canonical(&self) -> String;

    /// Like [`Self::canonical`], and also the same for schemas that differ only in an order without meaning.
    fn normalized(&self) -> String;

    /// The text in the form that a request's `format` parameter names, if this format has that form.
    fn formatted(&self, form: &str) -> Option<String>;

    /// The full names that a serializer may derive a subject from.
    fn record_names(&self) -> Vec<String>;

    /// Empty if this schema can read all that `writer` can write.
    fn incompatibilities(&self, writer: &Self, steps: &mut Steps) -> Vec<Incompatibility>;

    /// `payload` is what follows the schema's id in a record. The JSON is text, which keeps every digit. A
    /// few bytes can stand for a huge value, so it fails if it would take more than about `max_bytes` of memory.
    fn decode(&self, payload: &[u8], max_bytes: usize) -> Result<String, FormatError>;

    /// The reverse of [`Self::decode`]. `message` picks one of a Protobuf schema's messages, by default the first.
    fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>, FormatError>;
}

/// For the formats whose parser builds its tree without a bound.
pub fn check_parsable(payload: &[u8], max_bytes: usize) -> Result<(), FormatError> {
    let limit = max_bytes / PARSED_BYTES_PER_BYTE;
    (payload.len() <= limit)
        .then_some(())
        .ok_or_else(|| FormatError(format!("the record has more than {limit} bytes")))
}
