//! Decides how to spell the messages of one scope so that they keep their positions.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, OneofDescriptorProto};

use super::descriptor::{camel_case, carried, join, options_of};
use super::limits::{Result, error};
use super::options::MAP_ENTRY;
use super::printer::Style;

pub type Oneof<'a> = (&'a OneofDescriptorProto, Vec<&'a FieldDescriptorProto>);

pub enum Part<'a> {
    Message(&'a DescriptorProto),
    Field(&'a FieldDescriptorProto),
    Oneof(Oneof<'a>),
    Extension(&'a FieldDescriptorProto),
}

/// A file or a message, whose fields are being printed.
pub struct Scope<'a> {
    pub name: String,
    pub proto3: bool,
    /// The groups and map entries, each under the name of the field that spells it.
    pub inline: BTreeMap<&'a str, &'a DescriptorProto>,
    /// The other messages.
    pub declared: Vec<&'a DescriptorProto>,
    /// Whether those must be printed before the fields to keep their positions.
    pub declared_first: bool,
    pub has_groups: bool,
    /// Of each message, by its name, from 1 on. A map's entry that must come last has none.
    positions: BTreeMap<&'a str, usize>,
    style: Style,
}

impl<'a> Scope<'a> {
    pub fn new(
        name: String,
        proto3: bool,
        fields: impl Iterator<Item = &'a FieldDescriptorProto>,
        messages: &'a [DescriptorProto],
        style: Style,
    ) -> Self {
        let mut unused: BTreeMap<_, _> =
            messages.iter().map(|message| (format!(".{}", join(&name, message.name())), message)).collect();
        let (mut inline, mut groups) = (BTreeMap::new(), BTreeSet::new());
        for field in fields {
            if let Some(&message) = unused.get(field.type_name())
                && (field.r#type() == Type::Group || is_plain_map(field, message))
            {
                unused.remove(field.type_name());
                inline.insert(field.name(), message);
                groups.extend((field.r#type() == Type::Group).then(|| message.name()));
            }
        }
        let mut spelled: BTreeSet<_> = inline.values().map(|message| message.name()).collect();
        // Java's serializer does not count the entries when it normalizes, so they then go after all others.
        let declared_first = style == Style::Normalized
            || messages.iter().map(|message| spelled.contains(message.name())).is_sorted();
        // Given `map<>`, Java does not count the entry among the messages, though the writer did. Confluent
        // also prints the entries of a schema that came from a generated class.
        if !declared_first {
            inline.retain(|_, message| groups.contains(message.name()) || !spelled.remove(message.name()));
        }
        let is_counted =
            |name: &&str| style != Style::Normalized || groups.contains(name) || !spelled.contains(name);
        let positions = messages.iter().map(|message| message.name()).filter(is_counted).zip(1..).collect();
        let declared: Vec<_> = messages.iter().filter(|message| !spelled.contains(message.name())).collect();
        let declared_first = declared_first && !inline.is_empty() && !declared.is_empty();
        Self {
            name,
            proto3,
            inline,
            declared,
            declared_first,
            has_groups: !groups.is_empty(),
            positions,
            style,
        }
    }

    /// Of the message that this field defines, if it does.
    fn position(&self, field: &FieldDescriptorProto) -> Option<usize> {
        let message = self.inline.get(field.name())?;
        Some(self.positions.get(message.name()).copied().unwrap_or(usize::MAX))
    }

    /// An item that defines no message stays behind the one before it, or goes first in the normalized form.
    fn placed<T>(&self, items: Vec<T>, position: impl Fn(&T) -> Option<usize>) -> Vec<(usize, T)> {
        let mut last = 0;
        let place = |item| {
            last = position(&item).unwrap_or(if self.style.is_sorted() { 0 } else { last });
            (last, item)
        };
        let mut placed: Vec<_> = items.into_iter().map(place).collect();
        placed.sort_by_key(|(position, _)| *position);
        placed
    }

    /// These fields and the declared messages, in an order that defines each message at its position.
    pub fn in_order(
        &self,
        plain: Vec<&'a FieldDescriptorProto>,
        mut oneofs: Vec<Oneof<'a>>,
        extensions: Vec<&'a FieldDescriptorProto>,
    ) -> Result<Vec<Part<'a>>> {
        let fields =
            |fields| self.placed(fields, |field: &&'a FieldDescriptorProto| self.position(field)).into_iter();
        for (oneof, members) in &mut oneofs {
            *members = fields(std::mem::take(members)).map(|(_, field)| field).collect();
            let positions: Vec<_> = members.iter().filter_map(|field| self.position(field)).collect();
            if positions.windows(2).any(|pair| pair[1] - pair[0] != 1) {
                return Err(error(format!(
                    "a message is defined between the groups of the oneof '{}'",
                    oneof.name()
                )));
            }
        }
        let oneofs =
            self.placed(oneofs, |(_, members)| members.iter().find_map(|field| self.position(field)));
        let mut parts = Vec::from_iter(fields(plain).map(|(at, field)| (at, Part::Field(field))));
        parts.extend(oneofs.into_iter().map(|(at, oneof)| (at, Part::Oneof(oneof))));
        parts.extend(fields(extensions).map(|(at, field)| (at, Part::Extension(field))));
        parts.extend(
            self.declared.iter().map(|message| (self.positions[message.name()], Part::Message(message))),
        );
        parts.sort_by_key(|(position, _)| *position);
        Ok(parts.into_iter().map(|(_, part)| part).collect())
    }
}

/// Whether `map<>` says all that this field and its type do.
fn is_plain_map(field: &FieldDescriptorProto, entry: &DescriptorProto) -> bool {
    field.label() == Label::Repeated
        && field.extendee.is_none()
        && entry.name() == camel_case(&format!("_{}_Entry", field.name()))
        && is_plain_entry(entry)
}

fn is_plain_entry(entry: &DescriptorProto) -> bool {
    let is_bare = |field: &FieldDescriptorProto| {
        field.options.is_none() && field.default_value.is_none() && field.json_name() == field.name()
    };
    let lists =
        [entry.nested_type.len(), entry.enum_type.len(), entry.extension.len(), entry.oneof_decl.len()];
    let ranges = [entry.extension_range.len(), entry.reserved_range.len(), entry.reserved_name.len()];
    lists.iter().chain(&ranges).all(|&length| length == 0)
        && entry.field.iter().all(is_bare)
        && options_of!(entry).iter().all(|option| option.name.is_empty())
        && carried(options_of!(entry)) == MAP_ENTRY
}
