//! Reads the schema that `add` and `check` send.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::registry::format::SchemaType;
use crate::registry::{MAX_BODY_BYTES, Reference, Schema};
use crate::runtime::io::host;
use crate::tools::cli::output::CommandError;

#[derive(clap::Args)]
pub struct SchemaFile {
    /// The schema's file, or - for standard input
    #[arg(value_hint = clap::ValueHint::FilePath)]
    file: PathBuf,
    /// The format [default: by the ending .avsc, .proto or .schema.json, or else that of the subject's latest version]
    #[arg(long = "type", value_name = "TYPE", ignore_case = true)]
    schema_type: Option<SchemaType>,
    /// A schema that this one refers to as NAME, by default in its latest version; may be repeated
    #[arg(long, value_name = "NAME=SUBJECT[@VERSION]", value_parser = reference)]
    reference: Vec<Reference>,
    /// Ignore differences in an order that has no meaning
    #[arg(long)]
    pub normalize: bool,
}

fn reference(text: &str) -> Result<Reference, &'static str> {
    let (name, rest) = text.split_once('=').ok_or("expected NAME=SUBJECT or NAME=SUBJECT@VERSION")?;
    let numbered =
        rest.rsplit_once('@').and_then(|(subject, version)| Some((subject, version.parse().ok()?)));
    let (subject, version) = numbered.unwrap_or((rest, -1));
    Ok(Reference { name: name.to_owned(), subject: subject.to_owned(), version })
}

impl SchemaFile {
    pub fn read(
        &self,
        type_of_subject: impl FnOnce() -> Result<Option<SchemaType>, CommandError>,
    ) -> Result<Schema, CommandError> {
        let mut bytes = Vec::new();
        let read = match self.file == Path::new("-") {
            true => io::stdin().take(MAX_BODY_BYTES as u64 + 1).read_to_end(&mut bytes).map(|_| bytes),
            false => host::read_small_file(&self.file),
        };
        let bytes = read.map_err(|error| format!("cannot read {}: {error}", self.file.display()))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        if is_malformed {
            return Err(format!("{} is not UTF-8; save it in that encoding", self.file.display()).into());
        }
        let name = self.file.to_string_lossy().to_ascii_lowercase();
        let endings = [
            (".avsc", SchemaType::Avro),
            (".proto", SchemaType::Protobuf),
            (".schema.json", SchemaType::Json),
        ];
        let by_ending = endings.into_iter().find(|(ending, _)| name.ends_with(ending)).map(|(_, kind)| kind);
        let schema_type = self.schema_type.or(by_ending).map_or_else(type_of_subject, |it| Ok(Some(it)))?;
        let schema_type = schema_type
            .ok_or("the file's name does not tell its format; pass --type avro, protobuf or json")?;
        Ok(Schema {
            schema_type,
            references: self.reference.clone(),
            text: text.into_owned(),
            ..Schema::default()
        })
    }
}
