//! `ringlane schema`: list, get, add, check and delete the registry's schemas.

mod file;

use std::process::ExitCode;

use clap::Subcommand;
use file::SchemaFile;
use serde::Deserialize;
use serde_json::{Value, json};

use super::online::ConnectionArgs;
use super::output::{CommandError, exit_code, print};
use super::table::table;
use crate::client::{Refusal, RegistryClient, SchemaVersion, escaped, is_refusal};
use crate::registry::{Method, RegistryErrorCode};

/// It is halved while the response would be too large.
const FIRST_PAGE_SCHEMAS: usize = 16_384;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: ConnectionArgs,
}

#[derive(Subcommand)]
enum Command {
    /// List the subjects with their latest versions, or all versions of one subject
    List {
        subject: Option<String>,
        /// Include soft-deleted versions
        #[arg(long)]
        deleted: bool,
    },
    /// Print a schema
    Get {
        #[arg(required_unless_present = "id")]
        subject: Option<String>,
        /// The version [default: the latest]
        #[arg(long, value_name = "N")]
        version: Option<i32>,
        /// Print the schema with this id instead
        #[arg(long, value_name = "N", conflicts_with_all = ["subject", "version"])]
        id: Option<i32>,
    },
    /// Register a schema as the subject's next version, unless the subject has it already
    Add {
        subject: String,
        #[command(flatten)]
        file: SchemaFile,
    },
    /// Check whether a schema may be added to the subject; exits with 1 if not
    Check {
        subject: String,
        #[command(flatten)]
        file: SchemaFile,
    },
    /// Soft-delete a subject or one of its versions; records with its id can still be decoded
    Delete {
        subject: String,
        /// Delete only this version
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
        version: Option<i32>,
        /// Remove what was soft-deleted before; records with its id can no longer be decoded
        #[arg(long)]
        permanent: bool,
    },
}

#[derive(Deserialize)]
struct Listed {
    #[serde(flatten)]
    version: SchemaVersion,
    #[serde(default)]
    deleted: bool,
}

#[derive(Deserialize)]
struct Verdict {
    is_compatible: bool,
    messages: Vec<String>,
}

pub fn run(args: Args) -> ExitCode {
    exit_code(execute_command(args))
}

fn execute_command(Args { command, options }: Args) -> Result<bool, CommandError> {
    let registry = &mut RegistryClient::new(options.connect()?);
    let report = |json: Value, text: String| print(&if options.json { json.to_string() } else { text });
    match command {
        Command::List { subject, deleted } => {
            let listed = list(registry, subject.as_deref(), deleted)?;
            let described = listed.iter().map(|Listed { version: it, deleted }| {
                json!({ "subject": it.subject, "version": it.version, "id": it.id, "type": it.schema.schema_type, "deleted": deleted })
            });
            let rows = listed.iter().map(|Listed { version: it, deleted }| {
                let version = format!("{}{}", it.version, if *deleted { " (deleted)" } else { "" });
                [it.subject.clone(), version, it.id.to_string(), it.schema.schema_type.name().to_owned()]
            });
            report(
                json!({ "schemas": Value::from_iter(described) }),
                table(["SUBJECT", "VERSION", "ID", "TYPE"], rows),
            )?;
        }
        Command::Get { subject, version, id } => {
            let found: Value = match id {
                Some(id) => registry.get(format!("/schemas/ids/{id}"))?,
                None => registry.version(&subject.unwrap_or_default(), version)?,
            };
            let text = found["schema"].as_str().unwrap_or_default().trim_end().to_owned();
            report(found, text)?;
        }
        Command::Add { subject, file } => {
            let target = format!("/subjects/{}/versions?normalize={}", escaped(&subject), file.normalize);
            let schema = read(registry, &subject, &file)?;
            let SchemaVersion { subject, version, id, .. } = registry.call(Method::Post, target, schema)?;
            report(
                json!({ "subject": subject, "version": version, "id": id }),
                format!("{subject} has it as version {version}, with id {id}"),
            )?;
        }
        Command::Check { subject, file } => {
            let Verdict { is_compatible, messages } = check(registry, &subject, &file)?;
            let heading =
                format!("it {} be added to {subject}", if is_compatible { "can" } else { "cannot" });
            let text = messages.iter().fold(heading, |text, message| format!("{text}\n  {message}"));
            report(json!({ "is_compatible": is_compatible, "messages": messages }), text)?;
            return Ok(is_compatible);
        }
        Command::Delete { subject, version, permanent } => {
            let path = version.map_or(String::new(), |version| format!("/versions/{version}"));
            let target = format!("/subjects/{}{path}?permanent={permanent}", escaped(&subject));
            let versions = match registry.call(Method::Delete, target, None)? {
                Value::Array(versions) => versions,
                version => vec![version],
            };
            let numbers = Vec::from_iter(versions.iter().map(Value::to_string)).join(", ");
            let action = if permanent { "removed" } else { "soft-deleted" };
            report(
                json!({ "subject": subject, "versions": versions, "permanent": permanent }),
                format!("{action} version(s) {numbers} of {subject}"),
            )?;
        }
    }
    Ok(true)
}

fn list(
    registry: &mut RegistryClient,
    subject: Option<&str>,
    deleted: bool,
) -> Result<Vec<Listed>, CommandError> {
    if let Some(subject) = subject.map(escaped) {
        let numbers: Vec<i32> = registry.get(format!("/subjects/{subject}/versions?deleted={deleted}"))?;
        return numbers
            .iter()
            .map(|it| registry.get(format!("/subjects/{subject}/versions/{it}?deleted=true")))
            .collect();
    }
    let (mut listed, mut limit) = (Vec::new(), FIRST_PAGE_SCHEMAS);
    loop {
        match registry.get::<Vec<Listed>>(format!(
            "/schemas?latestOnly=true&deleted={deleted}&offset={}&limit={limit}",
            listed.len()
        )) {
            Err(error) if is_refusal(&error, RegistryErrorCode::TooLarge) && limit > 1 => limit /= 2,
            Ok(page) if page.len() == limit => listed.extend(page),
            last => return Ok(listed.into_iter().chain(last?).collect()),
        }
    }
}

fn read(
    registry: &mut RegistryClient,
    subject: &str,
    file: &SchemaFile,
) -> Result<Option<Value>, CommandError> {
    let schema = file.read(|| match registry.version::<SchemaVersion>(subject, None) {
        Err(error) if is_refusal(&error, RegistryErrorCode::SubjectNotFound) => Ok(None),
        latest => Ok(Some(latest?.schema.schema_type)),
    })?;
    Ok(Some(json!(schema)))
}

/// Gives the verdict that `add` would.
fn check(registry: &mut RegistryClient, subject: &str, file: &SchemaFile) -> Result<Verdict, CommandError> {
    let (schema, subject, normalize) = (read(registry, subject, file)?, escaped(subject), file.normalize);
    match registry.call::<Value>(
        Method::Post,
        format!("/subjects/{subject}?normalize={normalize}"),
        schema.clone(),
    ) {
        Ok(_) => return Ok(Verdict { is_compatible: true, messages: Vec::new() }),
        Err(error) if error.is::<Refusal>() => {}
        Err(error) => return Err(error),
    }
    let mode = &registry.get::<Value>(format!("/mode/{subject}?defaultToGlobal=true"))?["mode"];
    if mode != "READWRITE" {
        return Ok(Verdict {
            is_compatible: false,
            messages: vec![format!("the subject is in mode {mode}")],
        });
    }
    let target = format!("/compatibility/subjects/{subject}/versions?verbose=true&normalize={normalize}");
    let mut verdict: Verdict = registry.call(Method::Post, target, schema)?;
    let versions = registry.get::<Value>(format!("/subjects/{subject}/versions"));
    if versions.is_err_and(|error| is_refusal(&error, RegistryErrorCode::SubjectNotFound)) {
        verdict.messages.push("the subject is new, so there is no version to compare it with".to_owned());
    }
    Ok(verdict)
}
