//! Writes indented .proto text of bounded size, and the options in it.

use std::collections::BTreeMap;

use prost_reflect::prost_types::UninterpretedOption;
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MessageDescriptor, Value};

use super::descriptor::carried;
use super::limits::{MAX_PRINTED_BYTES, Result, at_most, error};
use super::options::{FIRST_CUSTOM_NUMBER, definition, float, literal, quote, text_name};
use super::types::Types;

/// Confluent's forms of the text.
#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    Canonical,
    Normalized,
    /// Normalized, except that the entries of maps keep their positions.
    NormalizedInPlace,
    IgnoreExtensions,
}

impl Style {
    pub fn is_sorted(self) -> bool {
        matches!(self, Self::Normalized | Self::NormalizedInPlace)
    }
}

/// An option, or a field in an option's value.
pub struct Setting {
    name: String,
    is_list: bool,
    values: Values,
}

enum Values {
    Literal(String),
    Typed(Kind, Vec<Value>),
}

impl Setting {
    pub fn literal(name: &str, value: String) -> Self {
        Self { name: name.into(), is_list: false, values: Values::Literal(value) }
    }

    fn count(&self) -> usize {
        match &self.values {
            Values::Literal(_) => 1,
            Values::Typed(_, values) => values.len(),
        }
    }
}

pub struct Printer<'a> {
    pub types: &'a Types,
    pub style: Style,
    pub out: String,
    pub indent: usize,
}

impl Printer<'_> {
    pub fn write(&mut self, text: &str) -> Result<()> {
        if self.out.ends_with('\n') {
            self.out.extend(std::iter::repeat_n("  ", self.indent));
        }
        self.out.push_str(text);
        at_most(self.out.len(), MAX_PRINTED_BYTES, "the schema, written with full names,", "bytes")
    }

    /// Ends the line of an opening brace, or else leaves an empty line.
    pub fn section(&mut self, wanted: bool) {
        if wanted {
            self.out.push('\n');
        }
    }

    /// The standard options in the order of their definitions, the custom ones by number, and then the rest.
    pub fn settings(&self, kind: &str, owner: &str, options: &[UninterpretedOption]) -> Result<Vec<Setting>> {
        let mut settings = Vec::new();
        let encoded = carried(options);
        if !encoded.is_empty() {
            let within = |e| error(format!("in the options of '{owner}': {e}"));
            settings = self.decode(kind, &encoded).map_err(within)?;
        }
        for option in options.iter().filter(|option| !option.name.is_empty()) {
            let parts = option.name.iter().map(|part| match part.is_extension {
                true => format!("({})", part.name_part),
                false => part.name_part.clone(),
            });
            settings.push(Setting::literal(&parts.collect::<Vec<_>>().join("."), literal(option)));
        }
        if self.style == Style::IgnoreExtensions {
            settings.retain(|s| !s.name.starts_with('(') || s.name.starts_with("(confluent."));
        }
        Ok(settings)
    }

    fn decode(&self, kind: &str, encoded: &[u8]) -> Result<Vec<Setting>> {
        let standard = definition(&DescriptorPool::global(), kind).ok_or_else(|| error("no definition"))?;
        let mut message = DynamicMessage::decode(standard.clone(), encoded).map_err(error)?;
        message.clear_field_by_name("uninterpreted_option");
        let mut custom = Vec::new();
        // The others are newer than prost-reflect, and concern editions.
        for field in message.take_unknown_fields().filter(|field| field.number() >= FIRST_CUSTOM_NUMBER) {
            field.encode(&mut custom);
        }
        let mut settings = self.fields(message, ['(', ')'])?;
        let declared = &standard.descriptor_proto().field;
        settings.sort_by_key(|setting| declared.iter().position(|field| field.name() == setting.name));
        if !custom.is_empty() {
            let extended: MessageDescriptor = definition(&self.types.pool, kind).unwrap_or(standard);
            let message = DynamicMessage::decode(extended, &custom[..]).map_err(error)?;
            settings.extend(self.fields(message, ['(', ')'])?);
        }
        Ok(settings)
    }

    fn fields(&self, mut message: DynamicMessage, [open, close]: [char; 2]) -> Result<Vec<Setting>> {
        if let Some(unknown) = message.unknown_fields().next() {
            return Err(error(format!("no import defines the option field {}", unknown.number())));
        }
        let mut fields: Vec<_> = message
            .take_fields()
            .filter(|(field, value)| !(self.types.is_implicit(field) && value.is_default_for_field(field)))
            .map(|(field, value)| (text_name(&field), field.kind(), value))
            .collect();
        let extensions = message.take_extensions();
        fields.extend(
            extensions.map(|(e, value)| (format!("{open}{}{close}", e.full_name()), e.kind(), value)),
        );
        let settings = fields.into_iter().map(|(name, kind, value)| {
            let (is_list, mut values) = match value {
                Value::List(values) => (true, values),
                value => (false, vec![value]),
            };
            // Each client writes a map in its own order.
            if let Some((_, key, _)) = self.types.map_of(&kind) {
                let key_of = |entry: &Value| entry.as_message()?.get_field(&key).into_owned().into_map_key();
                let sorted: BTreeMap<_, _> =
                    values.into_iter().map(|entry| (key_of(&entry), entry)).collect();
                values = sorted.into_values().collect();
            }
            Setting { name, is_list, values: Values::Typed(kind, values) }
        });
        Ok(settings.collect())
    }

    /// `option a = 1;` on a line for each value.
    pub fn statements(&mut self, settings: Vec<Setting>) -> Result<()> {
        self.assignments(settings, "option ", ";\n", ";\n")
    }

    /// ` [a = 1]` after a field.
    pub fn brackets(&mut self, settings: Vec<Setting>) -> Result<()> {
        match settings.iter().map(Setting::count).sum() {
            0usize => Ok(()),
            1 => self.assignments(settings, " [", "", "]"),
            _ => self.indented(" [\n", "]", |printer| printer.assignments(settings, "", ",\n", "\n")),
        }
    }

    pub fn indented(
        &mut self,
        open: &str,
        close: &str,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        self.write(open)?;
        self.indent += 1;
        body(self)?;
        self.indent -= 1;
        self.write(close)
    }

    fn sort(&self, settings: &mut [Setting]) {
        if self.style.is_sorted() {
            settings.sort_by_cached_key(|setting| setting.name.replace(['(', ')'], ""));
        }
    }

    fn assignments(
        &mut self,
        mut settings: Vec<Setting>,
        before: &str,
        between: &str,
        last: &str,
    ) -> Result<()> {
        self.sort(&mut settings);
        let mut left: usize = settings.iter().map(Setting::count).sum();
        let mut end = || {
            left -= 1;
            if left == 0 { last } else { between }
        };
        for Setting { name, values, .. } in settings {
            match values {
                Values::Literal(value) => self.write(&format!("{before}{name} = {value}{}", end()))?,
                Values::Typed(kind, values) => {
                    for value in values {
                        self.write(&format!("{before}{name} = "))?;
                        self.value(&kind, value)?;
                        self.write(end())?;
                    }
                }
            }
        }
        Ok(())
    }

    fn lines<T>(&mut self, items: Vec<T>, mut line: impl FnMut(&mut Self, T) -> Result<()>) -> Result<()> {
        let count = items.len();
        items.into_iter().enumerate().try_for_each(|(index, item)| {
            line(self, item)?;
            self.write(if index + 1 < count { ",\n" } else { "\n" })
        })
    }

    fn member(&mut self, Setting { name, is_list, values }: Setting) -> Result<()> {
        self.write(&format!("{name}: "))?;
        match values {
            Values::Literal(value) => self.write(&value),
            Values::Typed(kind, values) if is_list && (values.len() > 1 || !self.style.is_sorted()) => {
                self.indented("[\n", "]", |printer| printer.lines(values, |p, value| p.value(&kind, value)))
            }
            Values::Typed(kind, values) => values.into_iter().try_for_each(|value| self.value(&kind, value)),
        }
    }

    fn value(&mut self, kind: &Kind, value: Value) -> Result<()> {
        let text = match value {
            Value::Message(message) => {
                let mut members = self.fields(message, ['[', ']'])?;
                self.sort(&mut members);
                return self.indented("{\n", "}", |printer| printer.lines(members, Self::member));
            }
            Value::EnumNumber(number) => match kind.as_enum().and_then(|values| values.get_value(number)) {
                Some(value) => value.name().to_owned(),
                None => number.to_string(),
            },
            Value::String(text) => quote(text.as_bytes()),
            Value::Bytes(bytes) => quote(&bytes),
            Value::F32(number) => float(number),
            Value::F64(number) => float(number),
            integer_or_bool => integer_or_bool.to_string(),
        };
        self.write(&text)
    }
}
