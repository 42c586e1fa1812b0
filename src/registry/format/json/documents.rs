//! Gives a schema and its references the URIs that `$ref`s find them by. Nothing else can be found, except
//! the drafts' own meta-schemas.

use std::collections::{BTreeMap, BTreeSet};

use jsonschema::{Draft, Registry, Uri, uri};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use super::super::interface::{Dependency, FormatError};
use super::super::value::{Json, Syntax};
use super::draft;
use super::message::{clip, error_at};

/// Of a reference's name, or of an `$id` with those that it is relative to, once escaped. Each `$ref` beneath pays for it.
const MAX_URI_BYTES: usize = 2048;
/// Of the paths to all values and the URIs in all `$ref`s, which the crate keeps. One long name would multiply.
const MAX_PATH_BYTES: usize = 50_000_000;
const DEFAULT_BASE: &str = "mem://input/.schemas/";
const DEFAULT_ORIGIN: &str = "mem://input";
/// Generators put these in the names of definitions, and do not escape them in `$ref`s.
const NOT_IN_URIS: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'[')
    .add(b']')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');
/// Keywords whose keys are names, not keywords.
const MAPS: [&str; 6] =
    ["properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas"];
/// Keywords whose values are data, not schemas.
const DATA: [&str; 4] = ["enum", "const", "default", "examples"];

pub struct Documents {
    pub registry: Registry<'static>,
    pub root: String,
    /// Targets that a `$dynamicRef` or `$recursiveRef` may choose while it validates.
    pub dynamic_anchors: usize,
}

/// What a `$ref` needs to know of the document that it points into.
struct Target {
    uri: String,
    /// In `definitions` and not in `$defs`. Confluent finds these under either.
    definitions: BTreeSet<String>,
}

impl Documents {
    /// `values` is how many the root has.
    pub fn new(root: Value, mut values: usize, dependencies: &[Dependency]) -> Result<Self, FormatError> {
        let root_draft = draft::declared(&root).unwrap_or(Draft::Draft7);
        let mut documents = vec![("", root)];
        let mut names = BTreeSet::from([""]);
        for Dependency { name, text } in dependencies {
            let name = name.trim_end_matches('#');
            if escape(name).len() > MAX_URI_BYTES {
                return Err(error_at(
                    name,
                    format!("a reference's name is longer than {MAX_URI_BYTES} bytes"),
                ));
            }
            if names.insert(name) {
                let json = Json::parse_schema(text, Syntax::Strict, &mut values);
                documents.push((name, json.map_err(|error| error_at(name, error))?.to_value()));
            }
        }
        let targets = place(&mut documents, root_draft);
        let (mut resources, validators) = (Vec::new(), draft::MetaValidators::default());
        let mut linker =
            Linker { targets: &targets, name: "", draft: root_draft, dynamic_anchors: 0, path_bytes: 0 };
        for (name, mut document) in documents {
            let draft = draft::declared(&document).unwrap_or(root_draft);
            (linker.name, linker.draft) = (name, draft);
            linker.schema(&mut document)?;
            linker.measure(&document, draft == Draft::Draft4, targets[name].uri.len(), 0)?;
            draft::check(&document, draft, &format!("{name}#"), &validators)?;
            resources.push((&targets[name].uri, draft.create_resource(document)));
        }
        let registry = Registry::new().extend(resources).and_then(|builder| builder.prepare());
        let registry = registry.map_err(|error| FormatError(unresolved(&error)))?;
        Ok(Self { registry, root: targets[""].uri.clone(), dynamic_anchors: linker.dynamic_anchors })
    }
}

pub fn unresolved(error: &jsonschema::ReferencingError) -> String {
    match error {
        jsonschema::ReferencingError::Unretrievable { uri, .. } => format!(
            "the $ref to '{}' is not among the schema's references, and is never fetched",
            clip(uri.trim_start_matches(DEFAULT_BASE).trim_start_matches(DEFAULT_ORIGIN))
        ),
        other => format!("a $ref or $id cannot be resolved: {}", clip(&other.to_string())),
    }
}

fn escape(reference: &str) -> String {
    utf8_percent_encode(reference, NOT_IN_URIS).to_string()
}

fn resolve(base: &str, reference: &str) -> Option<String> {
    let reference = escape(reference.split('#').next()?);
    Some(uri::resolve_against(&Uri::parse(base).ok()?, &reference).ok()?.into_string())
}

/// A reference's name is relative to the root's `$id`. Copied schemas often share an `$id`; the first keeps
/// it.
fn place<'a>(documents: &mut [(&'a str, Value)], root_draft: Draft) -> BTreeMap<&'a str, Target> {
    let (mut targets, mut taken) = (BTreeMap::new(), BTreeSet::new());
    let mut base = DEFAULT_BASE.to_owned();
    for (index, (name, document)) in documents.iter_mut().enumerate() {
        let uri =
            resolve(&base, name).or_else(|| resolve(DEFAULT_BASE, name)).filter(|uri| !taken.contains(uri));
        let uri = uri.unwrap_or_else(|| format!("{DEFAULT_BASE}.reference-{index}"));
        let keyword = draft::id_keyword(draft::declared(document).unwrap_or(root_draft));
        let id = document.get(keyword).and_then(Value::as_str).filter(|id| escape(id).len() <= MAX_URI_BYTES);
        if let Some(id) = id.and_then(|id| resolve(&uri, id)) {
            if index == 0 {
                base.clone_from(&id);
            }
            if !taken.insert(id)
                && let Some(object) = document.as_object_mut()
            {
                object.remove(keyword);
            }
        }
        taken.insert(uri.clone());
        let definitions = document["definitions"].as_object().into_iter().flat_map(|all| all.keys());
        let definitions = definitions.filter(|key| document["$defs"].get(key).is_none()).cloned().collect();
        targets.insert(*name, Target { uri, definitions });
    }
    targets
}

/// Rewrites one document's `$ref`s so that a strict resolver finds what Confluent finds.
struct Linker<'a> {
    targets: &'a BTreeMap<&'a str, Target>,
    name: &'a str,
    draft: Draft,
    dynamic_anchors: usize,
    path_bytes: usize,
}

impl Linker<'_> {
    fn charge(&mut self, bytes: usize) -> Result<(), FormatError> {
        self.path_bytes += bytes;
        (self.path_bytes <= MAX_PATH_BYTES).then_some(()).ok_or_else(|| {
            FormatError(format!(
                "the paths and URIs of all subschemas are longer than {MAX_PATH_BYTES} bytes"
            ))
        })
    }

    /// Takes every object for a schema, even in data, since a `$ref` can make it one.
    fn measure(
        &mut self,
        value: &Value,
        may_be_draft_4: bool,
        base_bytes: usize,
        path_bytes: usize,
    ) -> Result<(), FormatError> {
        self.charge(path_bytes + base_bytes)?;
        let may_be_draft_4 = may_be_draft_4 || value["$schema"].is_string();
        let ids = [value["$id"].as_str(), value["id"].as_str().filter(|_| may_be_draft_4)];
        let with_base = |id: &str| {
            let is_absolute = id.split('/').next().is_some_and(|first| first.ends_with(':'));
            let bytes = if is_absolute { 0 } else { base_bytes } + id.find('#').unwrap_or(id.len());
            let refuse = || error_at(id, format!("an $id is longer than {MAX_URI_BYTES} bytes"));
            (bytes <= MAX_URI_BYTES).then_some(bytes).ok_or_else(refuse)
        };
        let lengths = ids.into_iter().flatten().map(with_base).collect::<Result<Vec<_>, _>>()?;
        // An object in data may have an id that the crate passes over.
        let base_bytes = lengths.into_iter().fold(base_bytes, usize::max);
        self.dynamic_anchors +=
            usize::from(value["$dynamicAnchor"].is_string() || value["$recursiveAnchor"] == true);
        let members = value.as_object().into_iter().flatten().map(|(key, member)| (key.len(), member));
        members.chain(value.as_array().into_iter().flatten().map(|item| (1, item))).try_for_each(
            |(step_bytes, inner)| {
                self.measure(inner, may_be_draft_4, base_bytes, path_bytes + 1 + step_bytes)
            },
        )
    }

    /// Enters unknown keywords too, since a `$ref` may point anywhere.
    fn schema(&mut self, schema: &mut Value) -> Result<(), FormatError> {
        let object = match schema {
            Value::Array(items) => return items.iter_mut().try_for_each(|item| self.schema(item)),
            Value::Object(object) => object,
            _ => return Ok(()),
        };
        // The draft is settled for the whole document, and an unknown meta-schema must not be looked for.
        if object.get("$schema").is_some_and(Value::is_string) {
            object.remove("$schema");
        }
        if let Some(Value::String(id)) = object.get_mut(draft::id_keyword(self.draft)) {
            *id = escape(id);
        }
        for (keyword, value) in object {
            match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => {
                    *reference = self.reference(reference);
                    self.charge(reference.len())?;
                }
                (keyword, _) if DATA.contains(&keyword) => {}
                (keyword, Value::Object(map)) if MAPS.contains(&keyword) => {
                    map.values_mut().try_for_each(|inner| self.schema(inner))?;
                }
                (_, inner) => self.schema(inner)?,
            }
        }
        Ok(())
    }

    fn reference(&self, reference: &str) -> String {
        let (name, fragment) = reference.split_once('#').unwrap_or((reference, ""));
        let known = if name.is_empty() { self.name } else { name };
        let target = self.targets.get(known).or_else(|| self.targets.get(known.strip_prefix("./")?));
        let Some(target) = target else { return escape(reference) };
        let uri = if name.is_empty() { "" } else { &target.uri };
        match fragment.strip_prefix("/$defs/") {
            Some(rest) if rest.split('/').next().is_some_and(|key| target.definitions.contains(key)) => {
                format!("{uri}#/definitions/{}", escape(rest))
            }
            _ => format!("{uri}#{}", escape(fragment)),
        }
    }
}
