//! A parsed schema: a flat list of types that refer to each other by index, so that a named type is stored once.

use std::collections::BTreeMap;

use super::super::value::{Json, Members};
use super::logical::Logical;
use super::message::quote;

/// Of a walk through types. Names let types nest more deeply than the brackets of their text.
pub const MAX_TYPE_DEPTH: usize = 4000;

pub type TypeId = usize;

#[derive(Debug, Default)]
pub struct Model {
    pub types: Vec<Type>,
    /// By full name.
    pub named: BTreeMap<String, TypeId>,
    /// The types before this one are plain primitives or come from references.
    pub first_own: TypeId,
    pub root: TypeId,
    /// Of the JSON of the references.
    pub referenced_values: usize,
}

#[derive(Debug, Default, PartialEq)]
pub struct Type {
    pub kind: Kind,
    /// The full name, or empty.
    pub name: String,
    pub doc: Option<String>,
    /// Full names.
    pub aliases: Vec<String>,
    pub properties: Members,
    pub logical: Option<Logical>,
}

#[derive(Debug, Default, PartialEq)]
pub enum Kind {
    /// Also what a name stands for until the parser has read its definition.
    #[default]
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Fixed(usize),
    Enum {
        symbols: Vec<String>,
        positions: Positions,
        default: Option<String>,
    },
    Record {
        fields: Vec<Field>,
        positions: Positions,
        is_error: bool,
    },
}

pub type Positions = BTreeMap<String, usize>;

pub const PRIMITIVES: [Kind; 8] =
    [Kind::Null, Kind::Boolean, Kind::Int, Kind::Long, Kind::Float, Kind::Double, Kind::Bytes, Kind::String];

#[derive(Debug, PartialEq)]
pub struct Field {
    pub name: String,
    pub type_id: TypeId,
    pub doc: Option<String>,
    pub default: Option<Json>,
    /// `None` is ascending.
    pub order: Option<&'static str>,
    pub aliases: Vec<String>,
    pub properties: Members,
}

impl Model {
    /// Whether two definitions agree in all but docs and aliases.
    pub fn alike(&self, a: &Type, b: &Type) -> bool {
        let same = |a: TypeId, b: TypeId| {
            a == b || self.types[a].name.is_empty() && self.alike(&self.types[a], &self.types[b])
        };
        let same_field = |(a, b): (&Field, &Field)| {
            (&a.name, &a.default, a.order) == (&b.name, &b.default, b.order)
                && same_members(&a.properties, &b.properties)
                && same(a.type_id, b.type_id)
        };
        let same_kind = match (&a.kind, &b.kind) {
            (Kind::Array(a), Kind::Array(b)) | (Kind::Map(a), Kind::Map(b)) => same(*a, *b),
            (Kind::Union(a), Kind::Union(b)) => {
                a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(*a, *b))
            }
            (Kind::Record { fields: a, .. }, Kind::Record { fields: b, .. }) => {
                a.len() == b.len() && a.iter().zip(b).all(same_field)
            }
            (a, b) => a == b,
        };
        a.name == b.name && same_kind && same_members(&a.properties, &b.properties)
    }
}

/// In any order, since normalizing sorts them.
fn same_members(a: &Members, b: &Members) -> bool {
    let values = |members: &Members| Json::Object(members.clone()).to_value();
    values(a) == values(b)
}

impl Kind {
    pub fn primitive(keyword: &str) -> Option<(TypeId, Kind)> {
        PRIMITIVES.into_iter().enumerate().find(|(_, kind)| kind.keyword() == keyword)
    }

    pub fn keyword(&self) -> &'static str {
        match self {
            Kind::Null => "null",
            Kind::Boolean => "boolean",
            Kind::Int => "int",
            Kind::Long => "long",
            Kind::Float => "float",
            Kind::Double => "double",
            Kind::Bytes => "bytes",
            Kind::String => "string",
            Kind::Array(_) => "array",
            Kind::Map(_) => "map",
            Kind::Union(_) => "union",
            Kind::Fixed(_) => "fixed",
            Kind::Enum { .. } => "enum",
            Kind::Record { .. } => "record",
        }
    }
}

impl Type {
    /// What tells this type from the other branches of a union.
    pub fn label(&self) -> &str {
        if self.name.is_empty() { self.kind.keyword() } else { &self.name }
    }

    pub fn describe(&self) -> String {
        let keyword = self.kind.keyword();
        if self.name.is_empty() { keyword.into() } else { format!("{keyword} {}", quote(&self.name)) }
    }
}

/// The namespace, which may be empty, and the simple name.
pub fn split_name(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}

/// The full name that `name` has when it is written inside `namespace`.
pub fn qualify(name: &str, namespace: &str) -> String {
    match name.rsplit_once('.').unwrap_or((namespace, name)) {
        ("", simple) => simple.into(),
        (namespace, simple) => format!("{namespace}.{simple}"),
    }
}
