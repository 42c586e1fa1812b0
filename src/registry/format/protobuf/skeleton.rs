//! Checks a file against the bounds, and reduces it to what prost-reflect links safely.
//!
//! A skeleton is proto2 and has no maps, defaults, reserved ranges or options to interpret. The crate would
//! put a map's entries in random order, refuse proto3 field names that protoc accepts, and panic or take
//! quadratic time on some of the rest.

use std::collections::BTreeSet;

use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::prost_types::{
    DescriptorProto, EnumDescriptorProto, EnumOptions, FieldDescriptorProto, FieldOptions,
    FileDescriptorProto, UninterpretedOption,
};

use super::descriptor::{camel_case, join, options_of};
use super::limits::{
    MAX_DEFINITIONS, MAX_ENUM_VALUES, MAX_EXTENSION_RANGES, MAX_EXTENSIONS, MAX_NAME_BYTES, MAX_ONEOF_FIELDS,
    MAX_PACKAGE_PARTS, Result, at_most, error,
};

/// What the skeletons so far have left out, and have used of the bounds.
#[derive(Clone, Default)]
pub struct Facts {
    /// Full names of messages.
    pub map_entries: BTreeSet<String>,
    /// Paths of files.
    pub proto3: BTreeSet<String>,
    definitions: usize,
    extensions: usize,
}

impl Facts {
    pub fn skeleton(&mut self, path: &str, file: &FileDescriptorProto) -> Result<FileDescriptorProto> {
        let mut file = FileDescriptorProto { name: Some(path.into()), options: None, ..file.clone() };
        let proto3 = file.syntax.take().as_deref() == Some("proto3");
        if proto3 {
            self.proto3.insert(path.into());
        }
        let package = file.package().to_owned();
        if !package.is_empty() {
            at_most(package.split('.').count(), MAX_PACKAGE_PARTS, "the package", "parts")?;
            package.split('.').try_fold(String::new(), |scope, part| self.define(&scope, part))?;
        }
        for import in &file.dependency {
            at_most(import.len(), MAX_NAME_BYTES, "an import's path", "bytes")?;
            self.count(1)?;
        }
        (file.public_dependency, file.weak_dependency) = Default::default();
        self.types(&package, &mut file.message_type, &mut file.enum_type, &mut file.extension, proto3)?;
        for service in &mut file.service {
            let name = self.define(&package, service.name())?;
            service.options = None;
            for method in &mut service.method {
                self.define(&name, method.name())?;
                method.options = None;
            }
        }
        Ok(file)
    }

    pub fn count(&mut self, definitions: usize) -> Result<()> {
        self.definitions += definitions;
        at_most(self.definitions, MAX_DEFINITIONS, "the schema with its imports", "definitions")
    }

    fn define(&mut self, scope: &str, name: &str) -> Result<String> {
        let full_name = join(scope, name);
        if !name.starts_with(|c: char| !c.is_ascii_digit())
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        {
            return Err(error(format!("'{full_name}' is not a valid name")));
        }
        at_most(full_name.len(), MAX_NAME_BYTES, &format!("the name '{full_name}'"), "bytes")?;
        self.count(1)?;
        Ok(full_name)
    }

    fn types(
        &mut self,
        scope: &str,
        messages: &mut [DescriptorProto],
        enums: &mut [EnumDescriptorProto],
        extensions: &mut [FieldDescriptorProto],
        proto3: bool,
    ) -> Result<()> {
        self.extensions += extensions.len();
        at_most(self.extensions, MAX_EXTENSIONS, "the schema with its imports", "extensions")?;
        extensions.iter_mut().try_for_each(|field| self.field(scope, field, proto3))?;
        enums.iter_mut().try_for_each(|item| self.enumeration(scope, item, proto3))?;
        messages.iter_mut().try_for_each(|message| self.message(scope, message, proto3))
    }

    fn message(&mut self, scope: &str, message: &mut DescriptorProto, proto3: bool) -> Result<()> {
        let name = self.define(scope, message.name())?;
        let typed = message.options.as_ref().and_then(|options| options.map_entry);
        if flag(options_of!(message), "map_entry").or(typed) == Some(true) {
            if !is_key_and_value(&message.field) {
                return Err(error(format!("the map entry '{name}' needs a scalar key = 1 and a value = 2")));
            }
            self.map_entries.insert(name.clone());
        }
        (message.options, message.reserved_range, message.reserved_name) = Default::default();
        at_most(message.extension_range.len(), MAX_EXTENSION_RANGES, &name, "extension ranges")?;
        message.extension_range.iter_mut().for_each(|range| range.options = None);
        let mut oneof_sizes = vec![0; message.oneof_decl.len()];
        for oneof in &mut message.oneof_decl {
            self.define(&name, oneof.name())?;
            oneof.options = None;
        }
        let mut json_names = BTreeSet::new();
        for field in &mut message.field {
            self.field(&name, field, proto3)?;
            field.extendee = None;
            if let Some(size) = field.oneof_index.and_then(|index| oneof_sizes.get_mut(index as usize)) {
                *size += 1;
                at_most(*size, MAX_ONEOF_FIELDS, &name, "fields in a oneof")?;
            }
            // proto2 lets two fields have the same one.
            if !json_names.insert(field.json_name.clone().unwrap_or_else(|| camel_case(field.name()))) {
                field.json_name = Some(format!("\0{}", field.number()));
            }
        }
        self.types(&name, &mut message.nested_type, &mut message.enum_type, &mut message.extension, proto3)
    }

    fn field(&mut self, scope: &str, field: &mut FieldDescriptorProto, proto3: bool) -> Result<()> {
        self.define(scope, field.name())?;
        let typed = field.options.as_ref().and_then(|options| options.packed);
        let packed = flag(options_of!(field), "packed").or(typed).unwrap_or(proto3);
        field.options = (packed && field.label() == Label::Repeated)
            .then(|| FieldOptions { packed: Some(true), ..Default::default() });
        field.default_value = None;
        Ok(())
    }

    fn enumeration(&mut self, scope: &str, item: &mut EnumDescriptorProto, proto3: bool) -> Result<()> {
        let name = self.define(scope, item.name())?;
        at_most(item.value.len(), MAX_ENUM_VALUES, &name, "values")?;
        if proto3 && item.value.first().is_some_and(|value| value.number() != 0) {
            return Err(error(format!("the first value of '{name}' must be 0 in proto3")));
        }
        let typed = item.options.as_ref().and_then(|options| options.allow_alias);
        let allow_alias = flag(options_of!(item), "allow_alias").or(typed);
        item.options = allow_alias.map(|_| EnumOptions { allow_alias, ..Default::default() });
        (item.reserved_range, item.reserved_name) = Default::default();
        for value in &mut item.value {
            self.define(scope, value.name())?;
            value.options = None;
        }
        Ok(())
    }
}

fn flag(options: &[UninterpretedOption], name: &str) -> Option<bool> {
    let named =
        |o: &&UninterpretedOption| matches!(&o.name[..], [n] if !n.is_extension && n.name_part == name);
    options.iter().rev().filter(named).find_map(|option| option.identifier_value().parse().ok())
}

fn is_key_and_value(fields: &[FieldDescriptorProto]) -> bool {
    let find = |name, number| {
        fields.iter().find(|f| f.name() == name && f.number() == number && f.label() == Label::Optional)
    };
    let is_key = |key: &FieldDescriptorProto| {
        key.type_name().is_empty() && !matches!(key.r#type(), Type::Double | Type::Float | Type::Bytes)
    };
    fields.len() == 2 && find("key", 1).is_some_and(is_key) && find("value", 2).is_some()
}
