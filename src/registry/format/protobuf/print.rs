//! Prints a resolved file as .proto text in Confluent's layout.
//!
//! Records name their message by its position, so every form keeps the order of messages and groups. Only the
//! normalized form moves the entries of maps: see `scope`.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, FieldDescriptorProto, FileDescriptorProto, ServiceDescriptorProto,
};

use super::descriptor::{camel_case, join, options_of};
use super::limits::{Result, error};
use super::options::{float, quote};
use super::printer::{Printer, Setting, Style};
use super::scope::{Oneof, Part, Scope};
use super::types::Types;

const MAX_FIELD_NUMBER: i32 = (1 << 29) - 1;

pub fn text_of(file: &FileDescriptorProto, types: &Types, style: Style) -> Result<String> {
    let mut printer = Printer { types, style, out: String::new(), indent: 0 };
    printer.file(file)?;
    Ok(printer.out)
}

fn type_name(field: &FieldDescriptorProto) -> String {
    match field.type_name() {
        "" => field.r#type().as_str_name().trim_start_matches("TYPE_").to_lowercase(),
        name => name.to_owned(),
    }
}

fn default_value(field: &FieldDescriptorProto) -> Option<String> {
    let text = field.default_value.as_ref()?;
    let number = match field.r#type() {
        Type::String => return Some(quote(text.as_bytes())),
        Type::Bytes => return Some(format!("\"{text}\"")),
        Type::Float => text.parse::<f32>().ok().map(float),
        Type::Double => text.parse::<f64>().ok().map(float),
        _ => None,
    };
    Some(number.map_or_else(|| text.clone(), |number| number.replace("-1e999", "-inf")))
}

fn range(first: i32, last: i32, max: i32) -> String {
    match last {
        _ if last == first => first.to_string(),
        _ if last == max => format!("{first} to max"),
        _ => format!("{first} to {last}"),
    }
}

impl Printer<'_> {
    /// Sorted only in the normalized form.
    fn ordered<T, K: Ord>(&self, items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<T> {
        let mut items: Vec<T> = items.into_iter().collect();
        if self.style.is_sorted() {
            items.sort_by_key(key);
        }
        items
    }

    fn option_section(&mut self, settings: Vec<Setting>) -> Result<()> {
        self.section(!settings.is_empty());
        self.statements(settings)
    }

    fn file(&mut self, file: &FileDescriptorProto) -> Result<()> {
        let proto3 = file.syntax() == "proto3";
        if proto3 || !self.style.is_sorted() {
            self.write(if proto3 { "syntax = \"proto3\";\n" } else { "syntax = \"proto2\";\n" })?;
        }
        if !file.package().is_empty() {
            self.write(&format!("package {};\n", file.package()))?;
        }
        self.imports(file)?;
        self.option_section(self.settings("File", "the file", options_of!(file))?)?;
        let extensions = self.extensions(&file.extension);
        let scope =
            Scope::new(file.package().into(), proto3, extensions.iter(), &file.message_type, self.style);
        if scope.has_groups {
            self.among_groups(&scope, Vec::new(), Vec::new(), extensions)?;
            self.nested(&scope, &[], &file.enum_type)?;
        } else {
            self.nested(&scope, &scope.declared, &file.enum_type)?;
            self.extends(&scope, extensions)?;
        }
        self.section(!file.service.is_empty());
        file.service.iter().try_for_each(|service| self.service(service))
    }

    fn imports(&mut self, file: &FileDescriptorProto) -> Result<()> {
        let mut imports: Vec<_> = file.dependency.iter().map(|path| ("", path)).collect();
        for (kind, indexes) in [("weak ", &file.weak_dependency), ("public ", &file.public_dependency)] {
            for &index in indexes {
                imports
                    .get_mut(index as usize)
                    .ok_or_else(|| error("an import's index is out of range"))?
                    .0 = kind;
            }
        }
        imports.sort_by_key(|&(kind, _)| kind);
        let mut seen = BTreeSet::new();
        imports.retain(|&import| seen.insert(import));
        self.section(!imports.is_empty());
        for (kind, path) in self.ordered(imports, |&import| import) {
            self.write(&format!("import {kind}{};\n", quote(path.as_bytes())))?;
        }
        Ok(())
    }

    fn nested(
        &mut self,
        scope: &Scope,
        messages: &[&DescriptorProto],
        enums: &[EnumDescriptorProto],
    ) -> Result<()> {
        self.section(messages.len() + enums.len() > 0);
        for message in messages {
            self.write(&format!("message {}", message.name()))?;
            self.body(scope, message)?;
        }
        enums.iter().try_for_each(|item| self.enumeration(item))
    }

    fn body(&mut self, outer: &Scope, message: &DescriptorProto) -> Result<()> {
        let extensions = self.extensions(&message.extension);
        let fields = message.field.iter().chain(extensions);
        let name = join(&outer.name, message.name());
        let scope = Scope::new(name, outer.proto3, fields, &message.nested_type, self.style);
        let (early, late) =
            scope.declared.split_at(if scope.declared_first { scope.declared.len() } else { 0 });
        let mut plain = Vec::new();
        let mut oneofs: Vec<_> = message.oneof_decl.iter().map(|oneof| (oneof, Vec::new())).collect();
        for field in self.ordered(&message.field, |field| field.number()) {
            match field.oneof_index.and_then(|index| oneofs.get_mut(index as usize)) {
                Some((_, members)) if !field.proto3_optional() => members.push(field),
                _ => plain.push(field),
            }
        }
        oneofs.retain(|(_, members)| !members.is_empty());
        let oneofs = self.ordered(oneofs, |(_, members)| members[0].number());
        self.indented(" {", "}\n", |p| {
            let reserved = message.reserved_range.iter().map(|r| (r.start(), r.end().saturating_sub(1)));
            p.reserved(reserved.collect(), &message.reserved_name, MAX_FIELD_NUMBER)?;
            p.option_section(p.settings("Message", &scope.name, options_of!(message))?)?;
            if scope.has_groups {
                p.among_groups(&scope, plain, oneofs, extensions)?;
            } else {
                p.nested(&scope, early, &[])?;
                p.section(!plain.is_empty());
                plain.iter().try_for_each(|field| p.field(&scope, field, true))?;
                p.section(!oneofs.is_empty());
                oneofs.iter().try_for_each(|oneof| p.oneof(&scope, oneof))?;
            }
            if p.style != Style::IgnoreExtensions {
                p.section(!message.extension_range.is_empty());
                for r in p.ordered(&message.extension_range, |r| r.start()) {
                    let numbers = range(r.start(), r.end().saturating_sub(1), MAX_FIELD_NUMBER);
                    p.write(&format!("extensions {numbers}"))?;
                    p.brackets(p.settings("ExtensionRange", &scope.name, options_of!(r))?)?;
                    p.write(";\n")?;
                }
            }
            if scope.has_groups {
                return p.nested(&scope, &[], &message.enum_type);
            }
            p.extends(&scope, extensions)?;
            p.nested(&scope, late, &message.enum_type)
        })
    }

    fn extensions<'a>(&self, all: &'a [FieldDescriptorProto]) -> &'a [FieldDescriptorProto] {
        if self.style == Style::IgnoreExtensions { &[] } else { all }
    }

    /// A group is defined by its field, so the fields and the messages must be mixed.
    fn among_groups<'a>(
        &mut self,
        scope: &Scope<'a>,
        plain: Vec<&'a FieldDescriptorProto>,
        oneofs: Vec<Oneof<'a>>,
        extensions: &'a [FieldDescriptorProto],
    ) -> Result<()> {
        let extensions = self.ordered(extensions, |&field| (field.extendee(), field.number()));
        let parts = scope.in_order(plain, oneofs, extensions)?;
        self.section(matches!(parts.first(), Some(Part::Field(_) | Part::Oneof(_))));
        parts.iter().try_for_each(|part| match part {
            Part::Message(message) => self.nested(scope, &[message], &[]),
            Part::Field(field) => self.field(scope, field, true),
            Part::Oneof(oneof) => self.oneof(scope, oneof),
            Part::Extension(field) => self.extends(scope, std::slice::from_ref(field)),
        })
    }

    fn oneof(&mut self, scope: &Scope, (oneof, members): &Oneof) -> Result<()> {
        self.indented(&format!("oneof {} {{", oneof.name()), "}\n", |p| {
            p.option_section(p.settings("Oneof", oneof.name(), options_of!(oneof))?)?;
            p.section(true);
            members.iter().try_for_each(|field| p.field(scope, field, false))
        })
    }

    fn reserved(&mut self, ranges: Vec<(i32, i32)>, names: &[String], max: i32) -> Result<()> {
        self.section(ranges.len() + names.len() > 0);
        for (first, last) in self.ordered(ranges, |&range| range) {
            self.write(&format!("reserved {};\n", range(first, last, max)))?;
        }
        let names = self.ordered(names, |&name| name);
        names.iter().try_for_each(|name| self.write(&format!("reserved {};\n", quote(name.as_bytes()))))
    }

    fn field(&mut self, scope: &Scope, field: &FieldDescriptorProto, labelled: bool) -> Result<()> {
        let (name, number) = (field.name(), field.number());
        let label = match field.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if labelled && (!scope.proto3 || field.proto3_optional()) => "optional ",
            Label::Optional => "",
        };
        let inline = scope.inline.get(name);
        let group = inline.filter(|_| field.r#type() == Type::Group);
        self.write(&match (group, inline) {
            (Some(group), _) => format!("{label}group {} = {number}", group.name()),
            (None, _) if field.r#type() == Type::Group => {
                return Err(error(format!("the group '{name}' is not defined beside its field")));
            }
            (None, Some(entry)) => {
                let part = |number| entry.field.iter().find(|f| f.number() == number).map(type_name);
                let (key, value) = (part(1).unwrap_or_default(), part(2).unwrap_or_default());
                format!("map<{key}, {value}> {name} = {number}")
            }
            (None, None) => format!("{label}{} {name} = {number}", type_name(field)),
        })?;
        let mut settings = self.settings("Field", name, options_of!(field))?;
        settings.extend(default_value(field).map(|value| Setting::literal("default", value)));
        if field.json_name() != camel_case(name) {
            settings.push(Setting::literal("json_name", quote(field.json_name().as_bytes())));
        }
        self.brackets(settings)?;
        match group {
            Some(group) => self.body(scope, group),
            None => self.write(";\n"),
        }
    }

    fn extends(&mut self, scope: &Scope, extensions: &[FieldDescriptorProto]) -> Result<()> {
        let mut blocks = BTreeMap::new();
        for (position, field) in extensions.iter().enumerate() {
            blocks.entry(field.extendee()).or_insert((position, Vec::new())).1.push(field);
        }
        let mut blocks: Vec<_> = blocks.into_iter().collect();
        blocks.sort_by_key(|(_, (position, _))| *position);
        self.section(!blocks.is_empty());
        for (extendee, (_, fields)) in self.ordered(blocks, |&(extendee, _)| extendee) {
            let fields = self.ordered(fields, |field| field.number());
            self.indented(&format!("extend {extendee} {{\n"), "}\n", |p| {
                fields.iter().try_for_each(|field| p.field(scope, field, true))
            })?;
        }
        Ok(())
    }

    fn enumeration(&mut self, item: &EnumDescriptorProto) -> Result<()> {
        // The first value is the default in proto2, and must be the zero in proto3.
        let first = item.value.first().map(|value| value.number());
        let values =
            self.ordered(&item.value, |&value| (value.number != first, value.number(), value.name()));
        self.indented(&format!("enum {} {{", item.name()), "}\n", |p| {
            let reserved = item.reserved_range.iter().map(|r| (r.start(), r.end())).collect();
            p.reserved(reserved, &item.reserved_name, i32::MAX)?;
            p.section(item.reserved_range.is_empty() && item.reserved_name.is_empty());
            p.statements(p.settings("Enum", item.name(), options_of!(item))?)?;
            values.iter().try_for_each(|value| {
                p.write(&format!("{} = {}", value.name(), value.number()))?;
                p.brackets(p.settings("EnumValue", value.name(), options_of!(value))?)?;
                p.write(";\n")
            })
        })
    }

    fn service(&mut self, service: &ServiceDescriptorProto) -> Result<()> {
        self.indented(&format!("service {} {{", service.name()), "}\n", |p| {
            p.option_section(p.settings("Service", service.name(), options_of!(service))?)?;
            p.section(!service.method.is_empty());
            service.method.iter().try_for_each(|method| {
                let side = |streams, name| format!("({}{name})", if streams { "stream " } else { "" });
                let input = side(method.client_streaming(), method.input_type());
                let output = side(method.server_streaming(), method.output_type());
                p.write(&format!("rpc {} {input} returns {output}", method.name()))?;
                let settings = p.settings("Method", method.name(), options_of!(method))?;
                if !settings.is_empty() {
                    p.indented(" {\n", "}", |p| p.statements(settings))?;
                }
                p.write(";\n")
            })
        })
    }
}
