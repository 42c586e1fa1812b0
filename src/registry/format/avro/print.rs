//! Writes a model as Java's `Schema.toString()` does, which is the text that Confluent stores.

use super::super::value::{Json, Members, is_integer};
use super::logical::Logical;
use super::model::{Field, Kind, MAX_TYPE_DEPTH, Model, Type, TypeId, qualify, split_name};

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Canonical,
    /// With properties and aliases sorted.
    Normalized,
    /// With the types of references defined where they are first used.
    Resolved,
}

/// `None` if the definitions nest more than [`MAX_TYPE_DEPTH`] deep.
pub fn text_of(model: &Model, form: Form) -> Option<String> {
    let defined = (0..model.types.len()).map(|id| id < model.first_own && form != Form::Resolved).collect();
    let mut printer = Printer { model, sorted: form == Form::Normalized, defined, out: String::new() };
    printer.any_type(model.root, "", 0)?;
    Some(printer.out)
}

struct Printer<'a> {
    model: &'a Model,
    sorted: bool,
    defined: Vec<bool>,
    out: String,
}

impl Printer<'_> {
    fn any_type(&mut self, id: TypeId, outer: &str, depth: usize) -> Option<()> {
        let this = &self.model.types[id];
        if depth > MAX_TYPE_DEPTH {
            return None;
        } else if let Kind::Union(branches) = &this.kind {
            self.open('[');
            branches.iter().try_for_each(|&branch| self.any_type(branch, outer, depth + 1))?;
            self.out.push(']');
        } else if !this.name.is_empty() && std::mem::replace(&mut self.defined[id], true) {
            // A bare name would mean the type of that name in the namespace around it, if there is one.
            let shadowed = self.model.named.contains_key(&qualify(&this.name, outer));
            self.string(&relative(&this.name, outer, shadowed));
        } else if Kind::primitive(this.kind.keyword()).is_some() && this.properties.is_empty() {
            self.string(this.kind.keyword());
        } else {
            self.definition(this, outer, depth + 1)?;
        }
        Some(())
    }

    fn definition(&mut self, this: &Type, outer: &str, depth: usize) -> Option<()> {
        let (namespace, name) = split_name(&this.name);
        let is_error = matches!(this.kind, Kind::Record { is_error: true, .. });
        self.open('{');
        self.text("type", Some(if is_error { "error" } else { this.kind.keyword() }));
        if !name.is_empty() {
            self.text("name", Some(name));
            self.text("namespace", Some(namespace).filter(|&namespace| namespace != outer));
            self.text("doc", this.doc.as_deref().filter(|doc| !(self.sorted && doc.is_empty())));
        }
        match &this.kind {
            Kind::Array(items) => self.key("items").any_type(*items, outer, depth)?,
            Kind::Map(values) => self.key("values").any_type(*values, outer, depth)?,
            Kind::Fixed(size) => self.key("size").out += &size.to_string(),
            Kind::Enum { symbols, default, .. } => {
                self.key("symbols").open('[');
                symbols.iter().for_each(|symbol| self.string(symbol));
                self.out.push(']');
                self.text("default", default.as_deref());
            }
            Kind::Record { fields, .. } => {
                self.key("fields").open('[');
                fields.iter().try_for_each(|field| self.field(field, namespace, depth))?;
                self.out.push(']');
            }
            _ => {}
        }
        let leading: &[&str] = match this.logical {
            Some(Logical::Decimal { scale: 0, .. }) => &["logicalType", "precision"],
            Some(Logical::Decimal { .. }) => &["logicalType", "precision", "scale"],
            Some(_) => &["logicalType"],
            None => &[],
        };
        self.members(&this.properties, leading);
        self.aliases(&this.aliases, |alias| relative(alias, namespace, true));
        self.out.push('}');
        Some(())
    }

    fn field(&mut self, field: &Field, namespace: &str, depth: usize) -> Option<()> {
        self.open('{');
        self.text("name", Some(&field.name));
        self.key("type").any_type(field.type_id, namespace, depth)?;
        self.text("doc", field.doc.as_deref());
        if let Some(default) = &field.default {
            let is_real = matches!(self.model.types[field.type_id].kind, Kind::Float | Kind::Double);
            let real = default.integer::<i32>().filter(|_| self.sorted && is_real);
            self.key("default")
                .json(real.map(|n| Json::Number(format!("{n}.0"))).as_ref().unwrap_or(default));
        }
        self.text("order", field.order);
        self.aliases(&field.aliases, str::to_owned);
        self.members(&field.properties, &[]);
        self.out.push('}');
        Some(())
    }

    fn aliases(&mut self, aliases: &[String], spell: impl Fn(&str) -> String) {
        let mut aliases = Vec::from_iter(aliases);
        if self.sorted {
            aliases.sort();
        }
        if !aliases.is_empty() {
            self.key("aliases").open('[');
            aliases.iter().for_each(|alias| self.string(&spell(alias)));
            self.out.push(']');
        }
    }

    /// Sorting puts the `leading` keys first.
    fn members(&mut self, members: &Members, leading: &[&str]) {
        let mut members = Vec::from_iter(members);
        if self.sorted {
            members.sort_by_key(|&(key, _)| (!leading.contains(&key.as_str()), key));
        }
        members.iter().for_each(|(key, value)| self.key(key).json(value));
    }

    fn json(&mut self, json: &Json) {
        match json {
            Json::Null => self.separate().push_str("null"),
            Json::Bool(value) => self.separate().push_str(&value.to_string()),
            Json::Number(digits) if is_integer(digits) => self.separate().push_str(digits),
            Json::Number(text) => self.separate().push_str(&java_double(text.parse().unwrap_or_default())),
            Json::String(text) => self.string(text),
            Json::Array(items) => {
                self.open('[');
                items.iter().for_each(|item| self.json(item));
                self.out.push(']');
            }
            Json::Object(members) => {
                self.open('{');
                self.members(members, &[]);
                self.out.push('}');
            }
        }
    }

    /// Writes the comma, if one is due before the next value or key.
    fn separate(&mut self) -> &mut String {
        if !self.out.is_empty() && !self.out.ends_with(['[', '{', ':']) {
            self.out.push(',');
        }
        &mut self.out
    }

    fn open(&mut self, bracket: char) {
        self.separate().push(bracket);
    }

    fn key(&mut self, key: &str) -> &mut Self {
        self.string(key);
        self.out.push(':');
        self
    }

    fn text(&mut self, key: &str, text: Option<&str>) {
        if let Some(text) = text {
            self.key(key).string(text);
        }
    }

    fn string(&mut self, text: &str) {
        self.open('"');
        for c in text.chars() {
            match c {
                '"' | '\\' => self.out.extend(['\\', c]),
                '\u{8}' => self.out += "\\b",
                '\t' => self.out += "\\t",
                '\n' => self.out += "\\n",
                '\u{c}' => self.out += "\\f",
                '\r' => self.out += "\\r",
                ..' ' => self.out += &format!("\\u{:04X}", u32::from(c)),
                _ => self.out.push(c),
            }
        }
        self.out.push('"');
    }
}

/// How a full name is written inside `outer`. `mark_global` puts a dot before a name without a namespace.
fn relative(full_name: &str, outer: &str, mark_global: bool) -> String {
    let (namespace, name) = split_name(full_name);
    let is_keyword = Kind::primitive(name).is_some()
        || matches!(name, "record" | "enum" | "array" | "map" | "union" | "fixed");
    match namespace {
        "" if mark_global && !outer.is_empty() => format!(".{name}"),
        _ if namespace == outer && !is_keyword => name.into(),
        _ => full_name.into(),
    }
}

fn java_double(value: f64) -> String {
    if value == 0.0 || (1e-3..1e7).contains(&value.abs()) {
        return format!("{value:?}");
    }
    let text = format!("{value:E}");
    if text.contains('.') { text } else { text.replace('E', ".0E") }
}
