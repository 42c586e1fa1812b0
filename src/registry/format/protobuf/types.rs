//! The linked types of a schema and of all that it imports.

use std::collections::{BTreeMap, BTreeSet};

use prost_reflect::prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorProto};
use prost_reflect::{DescriptorPool, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor};

use super::super::interface::Dependency;
use super::descriptor::camel_case;
use super::limits::{Result, error};
use super::skeleton::Facts;
use super::{builtin, source};

/// Confluent's path for the schema's own file.
pub const OWN_PATH: &str = "default";

#[derive(Clone, Default)]
pub struct Types {
    pub pool: DescriptorPool,
    facts: Facts,
    /// The index in `files` of each path that is linked.
    indexes: BTreeMap<String, usize>,
    /// Each file's path and public imports.
    files: Vec<(String, Vec<usize>)>,
}

impl Types {
    /// Links each of these files that is a dependency or built in. As in Confluent, a missing file is a
    /// fault only if a type from it is used: many schemas import files just for their options.
    pub fn import(&mut self, paths: &[String], dependencies: &[Dependency]) -> Result<()> {
        let texts = dependencies.iter().map(|dependency| (dependency.name, dependency.text)).collect();
        let mut started = BTreeSet::new();
        paths.iter().try_for_each(|path| self.load(path, &texts, &mut started))
    }

    fn load(
        &mut self,
        path: &str,
        texts: &BTreeMap<&str, &str>,
        started: &mut BTreeSet<String>,
    ) -> Result<()> {
        if self.indexes.contains_key(path) {
            return Ok(());
        }
        let within = |e| error(format!("in the import '{path}': {e}"));
        let file = match texts.get(path) {
            Some(_) if path == OWN_PATH => return Err(within(error("this name is reserved"))),
            Some(_) if !started.insert(path.to_owned()) => return Err(within(error("it imports itself"))),
            Some(text) => source::read(text).map_err(within)?,
            None => match builtin::file(path) {
                Some(file) => file,
                None => return Ok(()),
            },
        };
        // Counted before the descent, so that a chain of files cannot pile up in memory.
        let skeleton = self.facts.skeleton(path, &file).map_err(within)?;
        file.dependency.iter().try_for_each(|import| self.load(import, texts, started))?;
        self.link(skeleton, &file.public_dependency).map(drop).map_err(within)
    }

    /// Links the schema's own file, and writes each type's full name into it.
    pub fn resolve(&mut self, file: &mut FileDescriptorProto) -> Result<FileDescriptor> {
        let skeleton = self.facts.skeleton(OWN_PATH, file)?;
        let linked = self.link(skeleton, &file.public_dependency)?;
        self.check_extension_numbers()?;
        let from = linked.file_descriptor_proto();
        file.name = Some(OWN_PATH.into());
        self.copy_fields(&mut file.extension, &from.extension)?;
        self.copy_messages(&mut file.message_type, &from.message_type)?;
        let methods = file.service.iter_mut().flat_map(|service| &mut service.method);
        for (method, from) in methods.zip(from.service.iter().flat_map(|service| &service.method)) {
            (method.input_type, method.output_type) = (from.input_type.clone(), from.output_type.clone());
        }
        Ok(linked)
    }

    /// Confluent knows its own options even where they are not imported, and its clients encrypt by them.
    pub fn add_confluent_options(&mut self) {
        if !self.indexes.contains_key(builtin::CONFLUENT_META) {
            let mut with = self.clone();
            let added = with.import(&[builtin::CONFLUENT_META.into()], &[]);
            if added.and_then(|()| with.check_extension_numbers()).is_ok() {
                *self = with;
            }
        }
    }

    fn link(&mut self, mut skeleton: FileDescriptorProto, public: &[i32]) -> Result<FileDescriptor> {
        let (path, imports) = (skeleton.name().to_owned(), std::mem::take(&mut skeleton.dependency));
        let index = |import: &String| self.indexes.get(import).copied();
        let public =
            public.iter().filter_map(|&at| index(imports.get(at as usize)?)).collect::<BTreeSet<_>>();
        // prost-reflect misses some chains of public imports, and takes exponential time on others.
        let mut visible = vec![false; self.files.len()];
        let mut pending: Vec<usize> = imports.iter().filter_map(index).collect();
        while let Some(at) = pending.pop() {
            if !std::mem::replace(&mut visible[at], true) {
                skeleton.dependency.push(self.files[at].0.clone());
                pending.extend(&self.files[at].1);
            }
        }
        self.facts.count(skeleton.dependency.len().saturating_sub(imports.len()))?;
        self.pool.add_file_descriptor_proto(skeleton).map_err(|e| {
            match imports.iter().find(|import| index(import).is_none()) {
                Some(missing) => error(format!("the import '{missing}' needs a reference of that name: {e}")),
                None => error(e),
            }
        })?;
        self.indexes.insert(path.clone(), self.files.len());
        self.files.push((path.clone(), public.into_iter().collect()));
        self.pool.get_file_by_name(&path).ok_or_else(|| error(format!("'{path}' was not linked")))
    }

    /// prost-reflect allows a number twice, and then panics on a value of the other type.
    fn check_extension_numbers(&self) -> Result<()> {
        let mut taken = BTreeMap::new();
        for extension in self.pool.all_extensions() {
            let (name, number) = (extension.full_name(), extension.number());
            let key = (extension.containing_message().full_name().to_owned(), number);
            if let Some(other) = taken.insert(key, name.to_owned()) {
                return Err(error(format!(
                    "the extensions '{other}' and '{name}' share the number {number}"
                )));
            }
        }
        Ok(())
    }

    fn copy_messages(&self, messages: &mut [DescriptorProto], from: &[DescriptorProto]) -> Result<()> {
        messages.iter_mut().zip(from).try_for_each(|(message, from)| {
            self.copy_fields(&mut message.field, &from.field)?;
            self.copy_fields(&mut message.extension, &from.extension)?;
            self.copy_messages(&mut message.nested_type, &from.nested_type)
        })
    }

    fn copy_fields(&self, fields: &mut [FieldDescriptorProto], from: &[FieldDescriptorProto]) -> Result<()> {
        for (field, from) in fields.iter_mut().zip(from) {
            (field.type_name, field.extendee) = (from.type_name.clone(), from.extendee.clone());
            field.r#type = from.r#type;
            field.json_name.get_or_insert_with(|| camel_case(from.name()));
            if let (Some(default), Some(kind)) = (&field.default_value, &field.type_name)
                && self.pool.get_enum_by_name(kind).and_then(|e| e.get_value_by_name(default)).is_none()
            {
                return Err(error(format!("the default of '{}' is not a value of '{kind}'", field.name())));
            }
        }
        Ok(())
    }

    pub fn is_map_entry(&self, full_name: &str) -> bool {
        self.facts.map_entries.contains(full_name)
    }

    /// The entry, key and value, if this is the type of a map's entries.
    pub fn map_of(&self, kind: &Kind) -> Option<(MessageDescriptor, FieldDescriptor, FieldDescriptor)> {
        let entry = kind.as_message().filter(|entry| self.is_map_entry(entry.full_name()))?;
        Some((entry.clone(), entry.get_field(1)?, entry.get_field(2)?))
    }

    /// Whether this is a proto3 scalar without a label, for which unset and default are the same.
    pub fn is_implicit(&self, field: &FieldDescriptor) -> bool {
        !field.is_list()
            && field.containing_oneof().is_none()
            && field.kind().as_message().is_none()
            && self.facts.proto3.contains(field.parent_file().name())
    }
}
