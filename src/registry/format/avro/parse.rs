//! Builds the model from a schema's text. It accepts what Java does of a stored schema; `validate` has the further
//! rules for a new one.

use std::collections::{BTreeMap, BTreeSet};

use super::super::interface::{Dependency, FormatError};
use super::super::value::{Json, Members, Syntax, member};
use super::logical::Logical;
use super::message::{error_at, line, quote};
use super::model::{Field, Kind, Model, PRIMITIVES, Positions, Type, TypeId, qualify, split_name};

/// Of a full name, a field's name, an alias or a symbol.
const MAX_NAME_BYTES: usize = 1000;
/// Of all uses of names, written in full. A namespace is written once, but is part of every name inside it.
const MAX_QUALIFIED_BYTES: usize = 32_000_000;

/// Java keeps none of these as a property, even on a type that has no use for it.
const TYPE_KEYS: [&str; 10] =
    ["type", "name", "namespace", "doc", "aliases", "fields", "symbols", "size", "items", "values"];
const FIELD_KEYS: [&str; 6] = ["name", "type", "doc", "default", "order", "aliases"];

type Result<T> = std::result::Result<T, String>;

pub fn parse(text: &str, dependencies: &[Dependency]) -> std::result::Result<Model, FormatError> {
    let mut parser = Parser::default();
    parser.model.types.extend(PRIMITIVES.map(|kind| Type { kind, ..Type::default() }));
    let mut seen = BTreeSet::new();
    for Dependency { name, text } in dependencies.iter().filter(|dependency| seen.insert(dependency.text)) {
        parser
            .document(text)
            .map_err(|e| FormatError(line(&format!("in reference {}, {e}", quote(name)))))?;
    }
    parser.model.first_own = parser.model.types.len();
    parser.model.referenced_values = parser.values;
    parser.model.root = parser.document(text)?;
    Ok(parser.model)
}

#[derive(Default)]
struct Parser {
    model: Model,
    /// Types that were used before their definition, each with the field that first used it.
    undefined: BTreeMap<TypeId, Option<String>>,
    qualified_bytes: usize,
    values: usize,
    /// An error leaves this at its field.
    path: Vec<String>,
}

impl Parser {
    fn document(&mut self, text: &str) -> std::result::Result<TypeId, FormatError> {
        let json = Json::parse_schema(text, Syntax::Avro, &mut self.values)?;
        let root = self.any_type(&json, "");
        let root = root.map_err(|e| error_at(&Vec::from_iter(self.path.iter().map(String::as_str)), &e))?;
        let Some((&id, field)) = self.undefined.first_key_value() else { return Ok(root) };
        let name = quote(&self.model.types[id].name);
        let problem = format!("type {name} is not defined in the schema or its references");
        Err(error_at(field.as_deref().as_slice(), &problem))
    }

    fn add(&mut self, new: Type) -> TypeId {
        self.model.types.push(new);
        self.model.types.len() - 1
    }

    fn add_name(&mut self, name: String) -> TypeId {
        self.model.named.insert(name.clone(), self.model.types.len());
        self.add(Type { name, ..Type::default() })
    }

    fn full_name(&mut self, name: &str, namespace: &str) -> Result<String> {
        let full_name = qualify(name, namespace);
        check_length(split_name(&full_name).1)?;
        check_length(&full_name)?;
        self.qualified_bytes += full_name.len();
        if self.qualified_bytes > MAX_QUALIFIED_BYTES {
            return Err(format!("the names, with their namespaces, exceed {MAX_QUALIFIED_BYTES} bytes"));
        }
        Ok(full_name)
    }

    fn any_type(&mut self, json: &Json, namespace: &str) -> Result<TypeId> {
        match json {
            Json::String(name) => self.by_name(name, namespace),
            Json::Array(branches) => self.union(branches, namespace),
            Json::Object(members) => self.object(members, namespace),
            _ => Err("a type must be a string, an array or an object".into()),
        }
    }

    fn by_name(&mut self, name: &str, namespace: &str) -> Result<TypeId> {
        if let Some((id, _)) = Kind::primitive(name) {
            return Ok(id);
        }
        let full_name = self.full_name(name, namespace)?;
        if let Some(&id) = self.model.named.get(&full_name).or_else(|| self.model.named.get(name)) {
            return Ok(id);
        }
        let id = self.add_name(full_name);
        self.undefined.insert(id, self.path.last().cloned());
        Ok(id)
    }

    fn union(&mut self, branches: &[Json], namespace: &str) -> Result<TypeId> {
        let ids = branches.iter().map(|json| self.any_type(json, namespace)).collect::<Result<Vec<_>>>()?;
        let mut labels = BTreeSet::new();
        for branch in ids.iter().map(|&id| &self.model.types[id]) {
            if matches!(branch.kind, Kind::Union(_)) {
                return Err("a union cannot directly contain a union".into());
            } else if !labels.insert(branch.label()) {
                return Err(format!("the union has {} twice", quote(branch.label())));
            }
        }
        Ok(self.add(Type { kind: Kind::Union(ids), ..Type::default() }))
    }

    fn object(&mut self, members: &Members, namespace: &str) -> Result<TypeId> {
        let kind = match required_text(members, "type")? {
            keyword @ ("record" | "error" | "enum" | "fixed") => {
                return self.named(keyword, members, namespace);
            }
            "array" => Kind::Array(self.any_type(required(members, "items")?, namespace)?),
            "map" => Kind::Map(self.any_type(required(members, "values")?, namespace)?),
            name => match Kind::primitive(name) {
                Some((_, kind)) => kind,
                None => return self.by_name(name, namespace),
            },
        };
        Ok(self.add(with_properties(kind, members)))
    }

    fn named(&mut self, keyword: &str, members: &Members, outer: &str) -> Result<TypeId> {
        let name =
            self.full_name(required_text(members, "name")?, text(members, "namespace").unwrap_or(outer))?;
        if Kind::primitive(&name).is_some() {
            return Err(format!("a type cannot be named {}, like a primitive", quote(&name)));
        }
        let (id, is_new) = match self.model.named.get(&name) {
            Some(&id) => (id, self.undefined.remove(&id).is_some()),
            None => (self.add_name(name.clone()), true),
        };
        let namespace = split_name(&name).0;
        let kind = match keyword {
            "enum" => enumeration(members)?,
            "fixed" => {
                let size = required(members, "size")?.integer::<i32>().and_then(|size| size.try_into().ok());
                Kind::Fixed(size.ok_or("`size` must be an integer from 0 to 2147483647")?)
            }
            _ => {
                let Json::Array(fields) = required(members, "fields")? else {
                    return Err("`fields` must be an array".into());
                };
                let fields = fields.iter().map(|f| self.field(f, namespace)).collect::<Result<Vec<_>>>()?;
                let positions = positions(fields.iter().map(|field| &field.name), "field")?;
                Kind::Record { fields, positions, is_error: keyword == "error" }
            }
        };
        let aliases = aliases(members, |alias| self.full_name(alias, namespace))?;
        let doc = text(members, "doc").map(String::from);
        let new = Type { name, doc, aliases, ..with_properties(kind, members) };
        if is_new {
            self.model.types[id] = new;
        } else if !self.model.alike(&new, &self.model.types[id]) {
            // A repeat is allowed, since Confluent stores a copy of a type that is nested in a reference.
            return Err(format!("type {} is defined twice, differently", quote(&new.name)));
        }
        Ok(id)
    }

    fn field(&mut self, json: &Json, namespace: &str) -> Result<Field> {
        let Json::Object(members) = json else { return Err("each of `fields` must be an object".into()) };
        let name = required_text(members, "name")?;
        check_length(name)?;
        self.path.push(name.into());
        let type_id = self.any_type(required(members, "type")?, namespace)?;
        let mut default = member(members, "default").cloned();
        if matches!(self.model.types[type_id].kind, Kind::Float | Kind::Double)
            && let Some(Ok(number)) = text(members, "default").map(str::parse::<f64>)
            && number.is_finite()
        {
            default = Some(Json::Number(format!("{number:?}")));
        }
        let order = member(members, "order").map(|order| order.as_str().unwrap_or("").to_ascii_lowercase());
        let order = match order.as_deref() {
            None | Some("ascending") => None,
            Some("descending") => Some("descending"),
            Some("ignore") => Some("ignore"),
            Some(_) => return Err("`order` must be ascending, descending or ignore".into()),
        };
        let aliases = aliases(members, |alias| Ok(alias.into()))?;
        let doc = text(members, "doc").map(String::from);
        let properties = members.iter().filter(|(key, _)| !FIELD_KEYS.contains(&&**key)).cloned().collect();
        self.path.pop();
        Ok(Field { name: name.into(), type_id, doc, default, order, aliases, properties })
    }
}

fn with_properties(kind: Kind, members: &Members) -> Type {
    let reserved = |key: &str| TYPE_KEYS.contains(&key) || key == "default" && kind.keyword() == "enum";
    let properties = members.iter().filter(|(key, _)| !reserved(key)).cloned().collect();
    let size = if let Kind::Fixed(size) = kind { Some(size) } else { None };
    Type { logical: Logical::of(kind.keyword(), size, members), kind, properties, ..Type::default() }
}

fn enumeration(members: &Members) -> Result<Kind> {
    let symbols: Vec<_> = strings(members, "symbols")?.into_iter().map(String::from).collect();
    let positions = positions(symbols.iter(), "symbol")?;
    match text(members, "default") {
        Some(default) if !positions.contains_key(default) => {
            Err(format!("the enum's default {} is not one of its symbols", quote(default)))
        }
        default => Ok(Kind::Enum { symbols, positions, default: default.map(String::from) }),
    }
}

fn positions<'a>(names: impl Iterator<Item = &'a String>, what: &str) -> Result<Positions> {
    let mut positions = Positions::new();
    for (position, name) in names.enumerate() {
        if positions.insert(name.clone(), position).is_some() {
            return Err(format!("{what} {} is listed twice", quote(name)));
        }
    }
    Ok(positions)
}

fn aliases(members: &Members, resolve: impl FnMut(&str) -> Result<String>) -> Result<Vec<String>> {
    let written =
        if member(members, "aliases").is_some() { strings(members, "aliases")? } else { Vec::new() };
    let mut aliases = written.into_iter().map(resolve).collect::<Result<Vec<_>>>()?;
    let mut seen = BTreeSet::new();
    aliases.retain(|alias| seen.insert(alias.clone()));
    Ok(aliases)
}

fn strings<'a>(members: &'a Members, key: &str) -> Result<Vec<&'a str>> {
    let names: Option<Vec<_>> = match required(members, key)? {
        Json::Array(items) => items.iter().map(Json::as_str).collect(),
        _ => None,
    };
    let names = names.ok_or_else(|| format!("`{key}` must be an array of strings"))?;
    names.iter().try_for_each(|name| check_length(name))?;
    Ok(names)
}

fn check_length(name: &str) -> Result<()> {
    match name.len() {
        1..=MAX_NAME_BYTES => Ok(()),
        _ => Err(format!("the name {} must have 1 to {MAX_NAME_BYTES} bytes", quote(name))),
    }
}

fn text<'a>(members: &'a Members, key: &str) -> Option<&'a str> {
    member(members, key)?.as_str()
}

fn required<'a>(members: &'a Members, key: &str) -> Result<&'a Json> {
    member(members, key).ok_or_else(|| format!("`{key}` is missing"))
}

fn required_text<'a>(members: &'a Members, key: &str) -> Result<&'a str> {
    required(members, key)?.as_str().ok_or_else(|| format!("`{key}` must be a string"))
}
