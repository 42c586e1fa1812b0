//! A `FileDescriptorProto` to and from base64, with its custom options.
//!
//! prost's types drop the fields that they do not know. So an element's encoded options travel as a
//! nameless entry, the carrier, in its list of uninterpreted options.

use std::cell::Cell;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::prost::Message;
use prost_reflect::prost::encoding::{self, DecodeContext, WireType};
use prost_reflect::prost_types::{FileDescriptorProto, OneofOptions, UninterpretedOption};
use prost_reflect::{MessageDescriptor, ReflectMessage};

use super::limits::{Result, error};

/// The uninterpreted options of any element.
macro_rules! options_of {
    ($element:expr) => {
        $element.options.as_ref().map_or(&[][..], |options| &options.uninterpreted_option[..])
    };
}
pub(super) use options_of;

pub fn carrier(encoded: Vec<u8>) -> UninterpretedOption {
    UninterpretedOption { string_value: Some(encoded), ..Default::default() }
}

/// What the carriers among `options` hold.
pub fn carried(options: &[UninterpretedOption]) -> Vec<u8> {
    options.iter().filter(|o| o.name.is_empty()).flat_map(|o| o.string_value()).copied().collect()
}

/// None if the text is not a descriptor.
pub fn from_base64(text: &str) -> Option<Result<FileDescriptorProto>> {
    let bytes = STANDARD.decode(text.trim().replace(['\r', '\n'], "")).ok()?;
    // This also bounds the depth for `map_options`.
    let plain = FileDescriptorProto::decode(&bytes[..]).ok()?;
    if plain.name.is_none() && plain.message_type.is_empty() && plain.enum_type.is_empty() {
        return None;
    }
    let is_uninterpreted = Cell::new(false);
    let bytes = map_options(&bytes, &plain.descriptor(), &|encoded| {
        // Every kind of options has its uninterpreted ones under the same number.
        is_uninterpreted.update(|any| {
            any || OneofOptions::decode(encoded).map_or(true, |own| !own.uninterpreted_option.is_empty())
        });
        let wrapped = OneofOptions { uninterpreted_option: vec![carrier(encoded.to_vec())] };
        Some([encoded, &wrapped.encode_to_vec()].concat())
    })?;
    // Their values are text that has not passed the checks of `source`. A compiler leaves none.
    if is_uninterpreted.get() {
        return Some(Err(error(
            "the descriptor has an uninterpreted_option; send it as .proto text instead",
        )));
    }
    FileDescriptorProto::decode(&bytes[..]).ok().map(Ok)
}

pub fn to_base64(file: &FileDescriptorProto) -> Option<String> {
    let bytes = map_options(&file.encode_to_vec(), &file.descriptor(), &|encoded| {
        Some(carried(&OneofOptions::decode(encoded).ok()?.uninterpreted_option))
    })?;
    Some(STANDARD.encode(bytes))
}

/// Copies an encoded element, and changes the encoded options of all that it contains.
fn map_options(
    mut bytes: &[u8],
    element: &MessageDescriptor,
    change: &dyn Fn(&[u8]) -> Option<Vec<u8>>,
) -> Option<Vec<u8>> {
    let mut out = Vec::new();
    while !bytes.is_empty() {
        let start = bytes;
        let (number, wire_type) = encoding::decode_key(&mut bytes).ok()?;
        let mut body = bytes;
        encoding::skip_field(wire_type, number, &mut bytes, DecodeContext::default()).ok()?;
        let field = element.get_field(number).filter(|_| wire_type == WireType::LengthDelimited);
        let Some(child) = field.and_then(|field| field.kind().as_message().cloned()) else {
            out.extend_from_slice(&start[..start.len() - bytes.len()]);
            continue;
        };
        let length = encoding::decode_varint(&mut body).ok()?;
        let body = body.get(..usize::try_from(length).ok()?)?;
        let is_options = child.name().ends_with("Options");
        let body = if is_options { change(body)? } else { map_options(body, &child, change)? };
        if !(is_options && body.is_empty()) {
            encoding::bytes::encode(number, &body, &mut out);
        }
    }
    Some(out)
}

pub fn join(scope: &str, name: &str) -> String {
    if scope.is_empty() { name.to_owned() } else { format!("{scope}.{name}") }
}

/// A field's name in JSON, unless an option gives it another.
pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_');
    let mut out = words.next().unwrap_or_default().to_owned();
    for mut letters in words.map(str::chars) {
        out.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        out.extend(letters);
    }
    out
}
