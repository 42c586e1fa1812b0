//! A schema as Confluent's rules see it: each node has one shape, and a subschema with several, such as a
//! `type` and an `enum`, is an `allOf` of them.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Number;

use super::pattern::Pattern;

/// An index into [`Graph::nodes`].
pub type NodeId = usize;

/// The limits of a string, a number, an object or an array, by keyword.
pub type Limits = BTreeMap<&'static str, Number>;

pub struct Graph {
    /// The root is the first.
    pub nodes: Vec<Node>,
}

#[derive(Default)]
pub struct Node {
    pub shape: Shape,
    pub has_default: bool,
    /// Kafka Connect has written bytes under more than one type.
    pub is_connect_bytes: bool,
    /// The steps that it takes to compare the node without its children.
    pub weight: usize,
    /// Where a `$ref`, or a chain of them, ends. Any other node is its own target.
    pub target: NodeId,
}

#[derive(Default)]
pub enum Shape {
    #[default]
    Any,
    Never,
    Null,
    Boolean,
    String {
        limits: Limits,
        pattern: Option<String>,
    },
    Number {
        limits: Limits,
        integer: bool,
    },
    Const(String),
    Enum(BTreeSet<String>),
    Object(Box<Object>),
    Array(Box<Array>),
    Combined(Combined),
    Not(NodeId),
    /// Confluent does not look into `if`, `then` and `else`.
    Conditional,
    Reference(NodeId),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Combinator {
    All,
    Any,
    One,
}

pub struct Combined {
    pub combinator: Combinator,
    /// Each with a hash of its text, which hints at its counterpart in another version.
    pub members: Vec<(NodeId, u64)>,
}

/// What is allowed beyond the listed properties or items.
#[derive(Clone, Copy)]
pub enum Extra {
    Allowed,
    Forbidden,
    Matching(NodeId),
}

pub struct Object {
    pub limits: Limits,
    pub properties: BTreeMap<String, NodeId>,
    pub required: BTreeSet<String>,
    pub patterns: Vec<(Pattern, NodeId)>,
    pub additional: Extra,
    pub unevaluated: Option<NodeId>,
    pub dependent_names: BTreeMap<String, BTreeSet<String>>,
    pub dependent_schemas: BTreeMap<String, NodeId>,
}

pub struct Array {
    pub limits: Limits,
    pub unique: bool,
    pub items: Option<NodeId>,
    pub tuple: Vec<NodeId>,
    pub additional: Extra,
    pub unevaluated: Option<NodeId>,
}

impl Graph {
    /// The shape at the end of any `$ref`s.
    pub fn shape(&self, id: NodeId) -> &Shape {
        &self.nodes[self.nodes[id].target].shape
    }
}

impl Combinator {
    pub fn keyword(self) -> &'static str {
        match self {
            Self::All => "allOf",
            Self::Any => "anyOf",
            Self::One => "oneOf",
        }
    }
}

impl Shape {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Any => "any value",
            Self::Never => "no value",
            Self::Null => "null",
            Self::Boolean => "a boolean",
            Self::String { .. } => "a string",
            Self::Number { integer: true, .. } => "an integer",
            Self::Number { .. } => "a number",
            Self::Const(_) => "a const",
            Self::Enum(_) => "an enum",
            Self::Object(_) => "an object",
            Self::Array(_) => "an array",
            Self::Combined(Combined { combinator: Combinator::All, .. }) => {
                "an allOf or several kinds of keyword"
            }
            Self::Combined(Combined { combinator: Combinator::Any, .. }) => "an anyOf or several types",
            Self::Combined(_) => "a oneOf",
            Self::Not(_) => "a not",
            Self::Conditional => "an if",
            Self::Reference(_) => "a $ref",
        }
    }

    pub fn has_children(&self) -> bool {
        matches!(self, Self::Object(_) | Self::Array(_) | Self::Combined(_) | Self::Not(_))
    }

    /// By the entries and the text that a comparison reads.
    pub fn weight(&self) -> usize {
        fn names<'a>(names: impl IntoIterator<Item = &'a String>) -> usize {
            names.into_iter().map(|name| 1 + name.len() / 64).sum()
        }
        1 + match self {
            Self::String { pattern, .. } => names(pattern),
            Self::Number { limits, .. } if limits.contains_key("multipleOf") => 20,
            Self::Const(value) => names([value]),
            Self::Enum(values) => names(values),
            Self::Object(object) => {
                let dependents = object.dependent_names.iter().map(|(name, all)| names([name]) + names(all));
                names(object.properties.keys().chain(object.dependent_schemas.keys()))
                    + dependents.sum::<usize>()
            }
            Self::Array(array) => array.tuple.len(),
            Self::Combined(combined) => combined.members.len(),
            _ => 0,
        }
    }
}
