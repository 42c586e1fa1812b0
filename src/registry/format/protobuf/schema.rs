//! A parsed Protobuf schema, and its side of the `Format` trait.

use std::collections::BTreeSet;

use prost_reflect::prost_types::FileDescriptorProto;
use prost_reflect::{FileDescriptor, MessageDescriptor};

use super::super::interface::{Dependency, Format, Incompatibility, Steps, check_parsable};
use super::super::value::Json;
use super::descriptor::{join, to_base64};
use super::limits::{Result, error};
use super::print::text_of;
use super::printer::Style;
use super::types::Types;
use super::{compatibility, decode, encode, indexes, options, source};

/// One round prints the text, one confirms it, and one is for literals that a descriptor spells its own way.
const MAX_ROUNDS: usize = 3;

pub struct ProtobufSchema {
    /// With full names and encoded options.
    file: FileDescriptorProto,
    linked: FileDescriptor,
    types: Types,
    canonical: String,
    /// Whether it came as a descriptor, and not as text.
    is_descriptor: bool,
}

impl Format for ProtobufSchema {
    /// Reads its own output again, so that a schema behaves alike before and after it is stored, and so that
    /// a descriptor passes the checks that text does.
    fn parse(text: &str, dependencies: &[Dependency]) -> Result<Self> {
        let mut file = source::read(text)?;
        let (mut imports, is_descriptor) = (Types::default(), !text.contains([';', '{']));
        imports.import(&file.dependency, dependencies)?;
        let mut text = text.to_owned();
        for _ in 0..MAX_ROUNDS {
            let mut types = imports.clone();
            let linked = types.resolve(&mut file)?;
            options::encode(&mut file, &mut types);
            let canonical = text_of(&file, &types, Style::Canonical)?;
            if canonical == text {
                return Ok(Self { file, linked, types, canonical, is_descriptor });
            }
            text = canonical;
            file = source::read(&text).map_err(|e| error(format!("in the schema's canonical text: {e}")))?;
        }
        Err(error("the schema cannot be written as .proto text"))
    }

    fn canonical(&self) -> String {
        self.canonical.clone()
    }

    fn normalized(&self) -> String {
        text_of(&self.file, &self.types, Style::Normalized).unwrap_or_else(|_| self.canonical())
    }

    fn formatted(&self, form: &str) -> Option<String> {
        match form {
            "serialized" => to_base64(&self.loadable()),
            "ignore_extensions" => text_of(&self.file, &self.types, Style::IgnoreExtensions).ok(),
            _ => None,
        }
    }

    fn record_names(&self) -> Vec<String> {
        let file = self.records();
        let mut names = Vec::new();
        let mut pending: Vec<MessageDescriptor> = file.messages().collect();
        pending.reverse();
        while let Some(message) = pending.pop() {
            if !self.types.is_map_entry(message.full_name()) {
                names.push(message.full_name().to_owned());
                pending.extend(message.child_messages().collect::<Vec<_>>().into_iter().rev());
            }
        }
        if names.is_empty() {
            names.extend(file.enums().map(|item| item.full_name().to_owned()));
        }
        names
    }

    fn incompatibilities(&self, writer: &Self, steps: &mut Steps) -> Vec<Incompatibility> {
        compatibility::compare((&self.types, &self.records()), (&writer.types, &writer.records()), steps)
    }

    fn decode(&self, mut payload: &[u8], max_bytes: usize) -> Result<String> {
        check_parsable(payload, max_bytes)?;
        let message = indexes::read(&mut payload, &self.records(), &self.types)?;
        decode::decode(&self.types, message, payload, max_bytes).map(|json| json.to_string())
    }

    fn encode(&self, json: &str, message: Option<&str>) -> Result<Vec<u8>> {
        let file = self.records();
        let message = match message {
            None => file.messages().next().ok_or_else(|| error("the schema has no message"))?,
            Some(name) => [name.to_owned(), join(file.package_name(), name)]
                .iter()
                .filter_map(|name| self.types.pool.get_message_by_name(name))
                .find(|found| found.parent_file().name() == file.name())
                .ok_or_else(|| error(format!("the schema has no message '{name}'")))?,
        };
        let mut payload = indexes::write(&message);
        payload.extend(encode::encode(&self.types, &message, &Json::parse(json)?)?);
        Ok(payload)
    }
}

impl ProtobufSchema {
    /// The text to store for a descriptor. The serializers that send one count map entries among the messages,
    /// with normalization too, so the entries keep their positions.
    pub fn text_of_descriptor(&self, is_normalized: bool) -> Option<String> {
        let normalized = || text_of(&self.file, &self.types, Style::NormalizedInPlace).ok();
        self.is_descriptor
            .then(|| is_normalized.then(normalized).flatten().unwrap_or_else(|| self.canonical()))
    }

    /// The file whose messages the records are. A schema that is only one public import stands for it.
    fn records(&self) -> FileDescriptor {
        let file = &self.file;
        let own = file.message_type.len() + file.enum_type.len() + file.service.len() + file.extension.len();
        match &file.dependency[..] {
            [only] if own == 0 && file.public_dependency == [0] => self.types.pool.get_file_by_name(only),
            _ => None,
        }
        .unwrap_or_else(|| self.linked.clone())
    }

    /// Without the imports that are missing or repeated, which a client's pool would refuse.
    fn loadable(&self) -> FileDescriptorProto {
        let mut file = self.file.clone();
        let paths = std::mem::take(&mut file.dependency);
        let public = std::mem::take(&mut file.public_dependency);
        let public: BTreeSet<_> = public.iter().filter_map(|&index| paths.get(index as usize)).collect();
        file.weak_dependency.clear();
        let mut seen = BTreeSet::new();
        for path in &paths {
            if self.types.pool.get_file_by_name(path).is_some() && seen.insert(path) {
                file.public_dependency.extend(public.contains(path).then_some(file.dependency.len() as i32));
                file.dependency.push(path.clone());
            }
        }
        file
    }
}
