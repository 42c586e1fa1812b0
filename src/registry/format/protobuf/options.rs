//! Encodes the options of a file as protoc does, so that text and descriptor agree.
//!
//! Confluent does not check options. So one that no import defines, or that does not fit its definition, is
//! left as it was written.

use prost_reflect::prost::Message;
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, UninterpretedOption,
};
use prost_reflect::{
    DescriptorPool, DynamicMessage, ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor,
};

use super::super::interface::MAX_NESTING;
use super::descriptor::{carrier, join};
use super::source::first_token;
use super::types::Types;

/// Lower numbers belong to the standard options.
pub const FIRST_CUSTOM_NUMBER: u32 = 1000;
/// A message's encoded `map_entry = true`.
pub const MAP_ENTRY: [u8; 2] = [7 << 3, 1];

macro_rules! encode {
    ($encoder:expr, $kind:literal, $scope:expr, $element:expr) => {
        if let Some(options) = &mut $element.options {
            $encoder.options($kind, $scope, &mut options.uninterpreted_option);
        }
    };
}

/// Moves each option that is understood into a carrier.
pub fn encode(file: &mut FileDescriptorProto, types: &mut Types) {
    let mut encoder = Encoder { types, has_confluent_options: false };
    let package = file.package().to_owned();
    encode!(encoder, "File", &package, file);
    encoder.fields(&package, &mut file.extension);
    encoder.types(&package, &mut file.message_type, &mut file.enum_type);
    for service in &mut file.service {
        encode!(encoder, "Service", &package, service);
        for method in &mut service.method {
            encode!(encoder, "Method", &package, method);
        }
    }
}

/// The options message of a kind of element, such as "Field".
pub fn definition(pool: &DescriptorPool, kind: &str) -> Option<MessageDescriptor> {
    pool.get_message_by_name(&format!("google.protobuf.{kind}Options"))
}

struct Encoder<'a> {
    types: &'a mut Types,
    has_confluent_options: bool,
}

impl Encoder<'_> {
    fn types(&mut self, scope: &str, messages: &mut [DescriptorProto], enums: &mut [EnumDescriptorProto]) {
        for item in enums {
            encode!(self, "Enum", scope, item);
            for value in &mut item.value {
                encode!(self, "EnumValue", scope, value);
            }
        }
        for message in messages {
            let name = join(scope, message.name());
            // The parser makes these for `map<>` fields.
            if let Some(options) = &mut message.options
                && options.map_entry()
                && options.uninterpreted_option.is_empty()
            {
                options.uninterpreted_option.push(carrier(MAP_ENTRY.into()));
            } else {
                encode!(self, "Message", &name, message);
            }
            for oneof in &mut message.oneof_decl {
                encode!(self, "Oneof", &name, oneof);
            }
            for range in &mut message.extension_range {
                encode!(self, "ExtensionRange", &name, range);
            }
            self.fields(&name, &mut message.field);
            self.fields(&name, &mut message.extension);
            self.types(&name, &mut message.nested_type, &mut message.enum_type);
        }
    }

    fn fields(&mut self, scope: &str, fields: &mut [FieldDescriptorProto]) {
        for field in fields {
            encode!(self, "Field", scope, field);
        }
    }

    fn options(&mut self, kind: &str, scope: &str, options: &mut Vec<UninterpretedOption>) {
        let mut encoded = Vec::new();
        options.retain(|option| {
            // Linking them takes longer than a small schema does, so it waits for a reason.
            let may_be_confluents = match option.name.first() {
                Some(part) => part.name_part.contains("confluent."),
                // The key of field 1088.
                None => option.string_value().windows(2).any(|key| key == [0x82, 0x44]),
            };
            if may_be_confluents && !std::mem::replace(&mut self.has_confluent_options, true) {
                self.types.add_confluent_options();
            }
            self.option(kind, scope, option).map(|bytes| encoded.extend(bytes)).is_none()
        });
        options.push(carrier(encoded));
    }

    /// Spells `(a).b = 1` as `[a] { b: 1 }` for the crate's parser of the text format.
    fn option(&self, kind: &str, scope: &str, option: &UninterpretedOption) -> Option<Vec<u8>> {
        let first = option.name.first().filter(|_| option.name.len() <= MAX_NESTING)?;
        let pool = if first.is_extension { self.types.pool.clone() } else { DescriptorPool::global() };
        let root = definition(&pool, kind)?;
        let mut kind = Kind::Message(root.clone());
        let mut keys = Vec::new();
        for part in &option.name {
            let owner = kind.as_message()?.clone();
            if part.is_extension {
                let extension = find_extension(&pool, scope, &part.name_part)?;
                if extension.containing_message() != owner
                    || (keys.is_empty() && extension.number() < FIRST_CUSTOM_NUMBER)
                {
                    return None;
                }
                keys.push(format!("[{}]", extension.full_name()));
                kind = extension.kind();
            } else {
                let field = owner.get_field_by_name(&part.name_part)?;
                keys.push(text_name(&field));
                kind = field.kind();
            }
        }
        let value = match kind.as_message() {
            Some(message) => qualify(&literal(option), &pool, [message.full_name(), scope]),
            None => literal(option),
        };
        // The text format has more ways to write a bool than .proto has.
        if (kind == Kind::Bool && value.parse::<bool>().is_err()) || first.name_part == "uninterpreted_option"
        {
            return None;
        }
        let text = format!("{}: {value}{}", keys.join(" { "), " }".repeat(keys.len() - 1));
        Some(DynamicMessage::parse_text_format(root, &text).ok()?.encode_to_vec())
    }
}

fn find_extension(pool: &DescriptorPool, scope: &str, name: &str) -> Option<ExtensionDescriptor> {
    let outer = scope.rmatch_indices('.').map(|(at, _)| &scope[..at]);
    [scope]
        .into_iter()
        .chain(outer)
        .chain([""])
        .find_map(|scope| pool.get_extension_by_name(&join(scope, name)))
}

/// Writes each `[extension]` key of a value in full, which the crate requires and protoc does not.
fn qualify(mut value: &str, pool: &DescriptorPool, scopes: [&str; 2]) -> String {
    let mut out = String::new();
    while let Some(token) = first_token(value) {
        out.push_str(token);
        value = &value[token.len()..];
        if token == "[" {
            let in_name = |c: char| c.is_ascii_alphanumeric() || "_. ".contains(c);
            let (name, rest) = value.split_at(value.find(|c| !in_name(c)).unwrap_or(0));
            let name = name.replace(' ', "");
            if ["] :", "] {", "] <"].iter().any(|key_end| rest.starts_with(key_end))
                && let Some(extension) = scopes.iter().find_map(|scope| find_extension(pool, scope, &name))
            {
                out.push_str(extension.full_name());
                value = rest;
            }
        }
    }
    out
}

/// A group goes by the name of its type.
pub fn text_name(field: &FieldDescriptor) -> String {
    match field.kind() {
        Kind::Message(group) if field.is_group() => group.name().into(),
        _ => field.name().into(),
    }
}

/// The value of an option as the parser read it.
pub fn literal(option: &UninterpretedOption) -> String {
    let word = option.identifier_value.clone();
    word.or_else(|| option.positive_int_value.map(|n| n.to_string()))
        .or_else(|| option.negative_int_value.map(|n| n.to_string()))
        .or_else(|| option.double_value.map(float))
        .or_else(|| option.aggregate_value.as_ref().map(|fields| format!("{{ {fields} }}")))
        .unwrap_or_else(|| quote(option.string_value()))
}

pub fn float(number: impl std::fmt::Debug) -> String {
    // The parser refuses "-inf" as an option's value.
    format!("{number:?}").to_lowercase().replace("-inf", "-1e999")
}

pub fn quote(bytes: &[u8]) -> String {
    let mut out = String::from('"');
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            match "\x07\x08\x0c\n\r\t\x0b\\'\"".find(c) {
                Some(at) => out.extend(['\\', b"abfnrtv\\'\""[at] as char]),
                None if c.is_ascii_control() => out.push_str(&format!("\\{:03o}", c as u32)),
                None => out.push(c),
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\{byte:03o}")));
    }
    out + "\""
}
