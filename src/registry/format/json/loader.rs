//! Builds the graph of the subschemas that the root reaches. It works from a queue, since a chain of `$ref`s
//! is as long as the text allows.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hasher};
use std::sync::Arc;

use jsonschema::{Draft, Uri, uri};
use serde_json::Value;

use super::super::interface::FormatError;
use super::demands::Demands;
use super::documents::{Documents, unresolved};
use super::graph::{Array, Combinator, Combined, Extra, Graph, Node, NodeId, Object, Shape};
use super::message::{clip, error_at, join};
use super::pattern::Pattern;
use super::subschema::{Subschema, implied_types};
use super::{decimal, draft};

/// Of a schema with its references. A schema of the largest size has some tens of thousands.
const MAX_SUBSCHEMAS: usize = 500_000;

const NUMBER_LIMITS: [&str; 5] = ["maximum", "minimum", "exclusiveMaximum", "exclusiveMinimum", "multipleOf"];

struct Loader<'a> {
    documents: &'a Documents,
    nodes: Vec<Node>,
    ids: BTreeMap<*const Value, NodeId>,
    queue: Vec<Subschema<'a>>,
    demands: Demands,
    validators: draft::MetaValidators,
}

type Loaded<T> = Result<T, FormatError>;

pub fn load(documents: &Documents) -> Loaded<(Graph, Demands)> {
    let base = uri::from_str(&documents.root).map_err(|error| FormatError(unresolved(&error)))?;
    let mut loader = Loader {
        documents,
        nodes: Vec::new(),
        validators: Default::default(),
        ids: BTreeMap::new(),
        queue: Vec::new(),
        demands: Demands::default(),
    };
    loader.follow(&base, "#", "#")?;
    while let Some(subschema) = loader.queue.pop() {
        if loader.nodes.len() > MAX_SUBSCHEMAS {
            return Err(FormatError(format!("the schema has more than {MAX_SUBSCHEMAS} subschemas")));
        }
        let shape = loader.shape(&subschema)?;
        loader.nodes[subschema.id] = node(subschema.id, shape, subschema.value);
    }
    shorten_references(&mut loader.nodes)?;
    Ok((Graph { nodes: loader.nodes }, loader.demands))
}

fn node(id: NodeId, shape: Shape, value: &Value) -> Node {
    let (has_default, is_connect_bytes) = (value.get("default").is_some(), value["connect.type"] == "bytes");
    let target = if let Shape::Reference(target) = shape { target } else { id };
    Node { weight: shape.weight(), shape, has_default, is_connect_bytes, target }
}

fn shorten_references(nodes: &mut [Node]) -> Loaded<()> {
    for mut id in 0..nodes.len() {
        let mut chain = Vec::new();
        while matches!(nodes[id].shape, Shape::Reference(_)) {
            if chain.len() > nodes.len() {
                return Err(FormatError("a $ref leads only back to itself".into()));
            }
            chain.push(id);
            id = nodes[id].target;
        }
        chain.into_iter().for_each(|link| nodes[link].target = id);
    }
    Ok(())
}

fn strings(list: &Value) -> BTreeSet<String> {
    list.as_array().into_iter().flatten().filter_map(|name| Some(name.as_str()?.to_owned())).collect()
}

fn hash(text: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(text.as_bytes());
    hasher.finish()
}

impl<'a> Loader<'a> {
    fn enqueue(&mut self, value: &'a Value, base: Arc<Uri<String>>, draft: Draft, path: String) -> NodeId {
        *self.ids.entry(value).or_insert_with(|| {
            self.queue.push(Subschema { id: self.nodes.len(), value, base, draft, path });
            self.nodes.push(Node::default());
            self.nodes.len() - 1
        })
    }

    fn follow(&mut self, base: &Uri<String>, reference: &str, path: &str) -> Loaded<NodeId> {
        let found = self.documents.registry.resolver(base.clone()).lookup(reference);
        let (value, resolver, draft) =
            found.map_err(|error| error_at(path, unresolved(&error)))?.into_inner();
        let path = clip(reference);
        // Its document was checked, but it may sit under a keyword that the draft does not know.
        if !self.nodes.is_empty() && !self.ids.contains_key(&std::ptr::from_ref(value)) {
            draft::check(value, draft, &path, &self.validators)?;
        }
        Ok(self.enqueue(value, resolver.base_uri(), draft, path))
    }

    fn inner(&mut self, parent: &Subschema<'a>, step: &str, value: &'a Value) -> Loaded<NodeId> {
        let (path, mut base) = (join(&parent.path, step), parent.base.clone());
        let resource = parent.draft.create_resource_ref(value);
        if resource.id().is_some() {
            let inner = self.documents.registry.resolver((*base).clone()).in_subresource(resource);
            base = inner.map_err(|error| error_at(&path, unresolved(&error)))?.base_uri();
        }
        Ok(self.enqueue(value, base, parent.draft, path))
    }

    /// A child that applies to properties or items.
    fn child(&mut self, at: &Subschema<'a>, step: &str, value: &'a Value) -> Loaded<NodeId> {
        let (id, name) = (self.inner(at, step, value)?, step.strip_prefix("properties/").map(str::to_owned));
        self.demands.beneath.entry(at.id).or_default().entry(name).or_default().push(id);
        Ok(id)
    }

    fn keyword(&mut self, at: &Subschema<'a>, keyword: &str) -> Loaded<Option<NodeId>> {
        at.value.get(keyword).map(|value| self.child(at, keyword, value)).transpose()
    }

    /// A child that applies to the same value as its parent.
    fn in_place(&mut self, at: &Subschema<'a>, step: &str, value: &'a Value) -> Loaded<NodeId> {
        let id = self.inner(at, step, value)?;
        self.demands.in_place.insert((at.id, id));
        Ok(id)
    }

    fn pattern(&mut self, at: &Subschema<'a>, text: &str) -> Loaded<Pattern> {
        let pattern = Pattern::parse(text).map_err(|reason| error_at(&at.path, reason))?;
        match pattern.states {
            Some(states) => drop(self.demands.patterns.insert(text.to_owned(), states)),
            None => self.demands.costly_pattern = Some(at.path.clone()),
        }
        Ok(pattern)
    }

    fn shape(&mut self, at: &Subschema<'a>) -> Loaded<Shape> {
        if at.value == false {
            return Ok(Shape::Never);
        }
        let mut parts = Vec::new();
        let dynamic = match at.draft {
            Draft::Draft201909 => Some("$recursiveRef"),
            Draft::Draft202012 => Some("$dynamicRef"),
            _ => None,
        };
        for reference in ["$ref"].into_iter().chain(dynamic).filter_map(|keyword| at.value[keyword].as_str())
        {
            let target = self.follow(&at.base, reference, &at.path)?;
            self.demands.in_place.insert((at.id, target));
            if !at.is_modern() {
                return Ok(Shape::Reference(target));
            }
            parts.push(Shape::Reference(target));
        }
        if at.value["enum"].is_array() {
            parts.push(Shape::Enum(at.list("enum").iter().map(decimal::identity).collect()));
        }
        if let Some(value) = at.value.get("const").filter(|_| at.draft >= Draft::Draft6) {
            parts.push(Shape::Const(decimal::identity(value)));
        }
        for combinator in [Combinator::All, Combinator::Any, Combinator::One] {
            parts.extend(self.combined(at, combinator)?);
        }
        if let Some(value) = at.value.get("not") {
            parts.push(Shape::Not(self.in_place(at, "not", value)?));
        }
        self.types(at, &mut parts)?;
        parts.extend(self.uncompared(at)?);
        Ok(if parts.len() > 1 {
            self.combine(Combinator::All, parts)
        } else {
            parts.pop().unwrap_or_default()
        })
    }

    fn combine(&mut self, combinator: Combinator, parts: Vec<Shape>) -> Shape {
        let members = parts.into_iter().map(|shape| {
            let (id, hint) = (self.nodes.len(), hash(shape.name()));
            self.nodes.push(node(id, shape, &Value::Null));
            (id, hint)
        });
        Shape::Combined(Combined { combinator, members: members.collect() })
    }

    fn combined(&mut self, at: &Subschema<'a>, combinator: Combinator) -> Loaded<Option<Shape>> {
        let (mut members, mut seen) = (Vec::new(), BTreeSet::new());
        for (index, value) in at.list(combinator.keyword()).iter().enumerate() {
            let id = self.in_place(at, &format!("{}/{index}", combinator.keyword()), value)?;
            let text = value.to_string();
            let hint = hash(&text);
            if seen.insert(text) {
                members.push((id, hint));
            }
        }
        Ok((!members.is_empty()).then_some(Shape::Combined(Combined { combinator, members })))
    }

    /// Loads what validation reaches and the comparison does not, so that it is checked and bounded too.
    fn uncompared(&mut self, at: &Subschema<'a>) -> Loaded<Option<Shape>> {
        let mut shape = None;
        for keyword in ["if", "then", "else"] {
            if let Some(value) = at.value.get(keyword).filter(|_| at.draft >= Draft::Draft7) {
                self.in_place(at, keyword, value)?;
                shape = Some(Shape::Conditional);
            }
        }
        if at.draft >= Draft::Draft6 {
            self.keyword(at, "contains")?;
            self.keyword(at, "propertyNames")?;
        }
        if self.documents.dynamic_anchors > 0 {
            for (value, step) in at.draft.subresource_locations(at.value) {
                self.inner(at, step.trim_start_matches('/'), value)?;
            }
        }
        Ok(shape)
    }

    fn types(&mut self, at: &Subschema<'a>, parts: &mut Vec<Shape>) -> Loaded<()> {
        let listed = at.list("type").iter().chain([&at.value["type"]]).filter_map(Value::as_str);
        let mut names: Vec<&str> = listed.collect();
        let shapes = names.iter().map(|name| self.typed(at, name)).collect::<Loaded<Vec<_>>>()?;
        if at.value["type"].is_array() {
            parts.push(self.combine(Combinator::Any, shapes));
        } else {
            parts.extend(shapes);
        }
        if names.contains(&"integer") {
            names.push("number");
        }
        for (name, keywords, known) in implied_types(at.draft) {
            if known && !names.contains(&name) && keywords.split(' ').any(|key| at.value.get(key).is_some()) {
                names.push(name);
                parts.push(self.typed(at, name)?);
            }
        }
        Ok(())
    }

    fn typed(&mut self, at: &Subschema<'a>, name: &str) -> Loaded<Shape> {
        Ok(match name {
            "object" => Shape::Object(Box::new(self.object(at)?)),
            "array" => Shape::Array(Box::new(self.array(at)?)),
            "string" => {
                let pattern = at.value["pattern"].as_str().map(|text| self.pattern(at, text)).transpose()?;
                let limits = at.limits(&["maxLength", "minLength"]);
                Shape::String { limits, pattern: pattern.map(|pattern| pattern.text) }
            }
            "number" | "integer" => {
                Shape::Number { limits: at.limits(&NUMBER_LIMITS), integer: name == "integer" }
            }
            "boolean" => Shape::Boolean,
            _ => Shape::Null,
        })
    }

    fn extra(&mut self, at: &Subschema<'a>, keyword: &str) -> Loaded<Extra> {
        Ok(match &at.value[keyword] {
            Value::Bool(false) => Extra::Forbidden,
            value @ Value::Object(_) => Extra::Matching(self.child(at, keyword, value)?),
            _ => Extra::Allowed,
        })
    }

    fn object(&mut self, at: &Subschema<'a>) -> Loaded<Object> {
        let mut object = Object {
            limits: at.limits(&["maxProperties", "minProperties"]),
            properties: BTreeMap::new(),
            required: strings(&at.value["required"]),
            patterns: Vec::new(),
            additional: self.extra(at, "additionalProperties")?,
            unevaluated: if at.is_modern() { self.keyword(at, "unevaluatedProperties")? } else { None },
            dependent_names: BTreeMap::new(),
            dependent_schemas: BTreeMap::new(),
        };
        for (name, value) in at.map("properties") {
            object.properties.insert(name.clone(), self.child(at, &format!("properties/{name}"), value)?);
        }
        for (text, value) in at.map("patternProperties") {
            let id = self.child(at, &format!("patternProperties/{text}"), value)?;
            object.patterns.push((self.pattern(at, text)?, id));
        }
        let keywords = ["dependencies", "dependentRequired", "dependentSchemas"];
        for keyword in &keywords[..if at.is_modern() { 3 } else { 1 }] {
            for (name, value) in at.map(keyword) {
                if !value.is_array() {
                    let id = self.in_place(at, &format!("{keyword}/{name}"), value)?;
                    object.dependent_schemas.insert(name.clone(), id);
                } else if value.get(0).is_some() {
                    object.dependent_names.insert(name.clone(), strings(value));
                }
            }
        }
        Ok(object)
    }

    fn array(&mut self, at: &Subschema<'a>) -> Loaded<Array> {
        let has_prefix = at.draft == Draft::Draft202012 && at.value.get("prefixItems").is_some();
        let (listed, mut rest) =
            if has_prefix { ("prefixItems", "items") } else { ("items", "additionalItems") };
        let mut items = None;
        if at.is_modern() && !at.value[listed].is_array() {
            // In these drafts Confluent reads `items: false` as a closed tuple of nothing.
            rest = if at.value["items"].is_boolean() { "items" } else { "" };
        }
        if rest != "items" && !at.value["items"].is_array() {
            items = self.keyword(at, "items")?;
        }
        let tuple = at.list(listed).iter().enumerate();
        let tuple = tuple.map(|(index, value)| self.child(at, &format!("{listed}/{index}"), value));
        let tuple = tuple.collect::<Loaded<_>>()?;
        let mut limits = at.limits(&["maxItems", "minItems"]);
        if at.is_modern() && at.value.get("contains").is_some() {
            limits.insert("minContains", 1.into());
            limits.extend(at.limits(&["maxContains", "minContains"]));
        }
        Ok(Array {
            limits,
            unique: at.value["uniqueItems"] == true,
            items,
            tuple,
            additional: if rest.is_empty() { Extra::Allowed } else { self.extra(at, rest)? },
            unevaluated: if at.is_modern() { self.keyword(at, "unevaluatedItems")? } else { None },
        })
    }
}
