//! Whether a reader can read all that a writer can write, by the rules of Java's `SchemaCompatibility`.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::super::interface::{Incompatibility, MAX_INCOMPATIBILITIES, Steps};
use super::message::{line, place, quote};
use super::model::{Field, Kind, MAX_TYPE_DEPTH, Model, Type, TypeId, split_name};

/// A step is a pair of types, a field, an alias or a symbol. This bounds the memory of the messages that are kept.
const STEPS_PER_FAULT: usize = 100;
const MAX_LISTED_SYMBOLS: usize = 10;

/// Confluent refuses this too, with an exception that names no rule.
pub const AMBIGUOUS_ALIAS: &str = "AMBIGUOUS_FIELD_ALIAS";

pub fn compare(reader: &Model, writer: &Model, steps: &mut Steps) -> Vec<Incompatibility> {
    let (verdicts, branches) = Default::default();
    let mut comparison = Comparison { reader, writer, verdicts, branches, path: Vec::new(), steps };
    let Some(faults) = comparison.check(reader.root, writer.root, 0) else {
        if comparison.spend(0).is_none() {
            return vec![Steps::too_complex()];
        }
        let place = place(&comparison.path);
        let description = format!("At {place}, the comparison goes more than {MAX_TYPE_DEPTH} types deep.");
        return vec![Incompatibility { rule: Steps::RULE, description: line(&description) }];
    };
    let mut seen = BTreeSet::new();
    let describe = |Fault { rule, text, cause }| {
        let text = cause.map_or_else(|| text.to_string(), |cause| format!("{text} {cause}"));
        Incompatibility { rule, description: line(&text) }
    };
    faults.into_iter().map(describe).filter(|found| seen.insert(found.description.clone())).collect()
}

#[derive(Clone)]
struct Fault {
    rule: &'static str,
    text: Rc<str>,
    /// Why the closest branch of a union does not match.
    cause: Option<Rc<str>>,
}

/// `None` once a bound is reached.
type Faults = Option<Vec<Fault>>;

struct Comparison<'a> {
    reader: &'a Model,
    writer: &'a Model,
    /// The first fault of each pair of named types. A pair has none while it is being compared, which ends recursion.
    verdicts: BTreeMap<(TypeId, TypeId), Option<Fault>>,
    /// For each union of the reader, its branches by each name that they answer to.
    branches: BTreeMap<TypeId, BTreeMap<Key<'a>, Vec<TypeId>>>,
    path: Vec<&'a str>,
    steps: &'a mut Steps,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Key<'a> {
    Full(&'a str),
    /// Empty for the types without a name.
    Simple(&'a str),
}

impl<'a> Comparison<'a> {
    fn spend(&mut self, steps: usize) -> Option<()> {
        self.steps.spend(steps).then_some(())
    }

    fn fault(&mut self, rule: &'static str, problem: &str) -> Option<Fault> {
        self.spend(STEPS_PER_FAULT)?;
        Some(Fault { rule, text: line(&format!("At {}, {problem}.", place(&self.path))).into(), cause: None })
    }

    fn check(&mut self, reader_id: TypeId, writer_id: TypeId, depth: usize) -> Faults {
        self.spend(1).filter(|()| depth <= MAX_TYPE_DEPTH)?;
        let (reader, writer) = (&self.reader.types[reader_id], &self.writer.types[writer_id]);
        match (&reader.kind, &writer.kind) {
            (_, Kind::Union(branches)) => {
                self.each(branches, |this, &branch| this.check(reader_id, branch, depth + 1))
            }
            (Kind::Union(branches), _) => self.union(reader_id, branches, writer_id, depth + 1),
            (Kind::Array(r), Kind::Array(w)) => self.inside("[]", |this| this.check(*r, *w, depth + 1)),
            (Kind::Map(r), Kind::Map(w)) => self.inside("{}", |this| this.check(*r, *w, depth + 1)),
            (r, w) if !kind_reads(r, w) => Some(vec![self.mismatch("TYPE_MISMATCH", reader, writer, "")?]),
            _ if reader.name.is_empty() => Some(Vec::new()),
            _ => {
                if let Some(verdict) = self.verdicts.get(&(reader_id, writer_id)) {
                    return Some(Vec::from_iter(verdict.clone()));
                }
                self.verdicts.insert((reader_id, writer_id), None);
                let faults = self.named(reader, writer, depth + 1)?;
                self.verdicts.insert((reader_id, writer_id), faults.first().cloned());
                Some(faults)
            }
        }
    }

    fn mismatch(&mut self, rule: &'static str, reader: &Type, writer: &Type, why: &str) -> Option<Fault> {
        let (reader, writer) = (reader.describe(), writer.describe());
        self.fault(rule, &format!("the reader's {reader} cannot read the writer's {writer}{why}"))
    }

    fn inside(&mut self, name: &'a str, check: impl FnOnce(&mut Self) -> Faults) -> Faults {
        self.path.push(name);
        let faults = check(self)?;
        self.path.pop();
        Some(faults)
    }

    fn each<T>(&mut self, items: &'a [T], check: impl Fn(&mut Self, &'a T) -> Faults) -> Faults {
        let mut faults = Vec::new();
        for item in items {
            faults.extend(check(self, item)?);
            if faults.len() >= MAX_INCOMPATIBILITIES {
                faults.truncate(MAX_INCOMPATIBILITIES);
                break;
            }
        }
        Some(faults)
    }

    fn union(&mut self, union: TypeId, branches: &[TypeId], writer_id: TypeId, depth: usize) -> Faults {
        let (types, writer) = (&self.reader.types, &self.writer.types[writer_id]);
        if !self.branches.contains_key(&union) {
            let mut index = BTreeMap::<_, Vec<_>>::new();
            for (id, Type { name, aliases, .. }) in branches.iter().map(|&id| (id, &types[id])) {
                self.spend(1 + aliases.len())?;
                let full_names = aliases.iter().chain([name]).map(|name| Key::Full(name));
                for key in full_names.chain([Key::Simple(split_name(name).1)]) {
                    index.entry(key).or_default().push(id);
                }
            }
            self.branches.insert(union, index);
        }
        let mut cause = None;
        // The full name goes first, since many branches may share a simple name.
        let full = Some(Key::Full(&writer.name)).filter(|_| !writer.name.is_empty());
        for key in full.into_iter().chain([Key::Simple(split_name(&writer.name).1)]) {
            for position in 0.. {
                let Some(&id) = self.branches[&union].get(&key).and_then(|ids| ids.get(position)) else {
                    break;
                };
                self.spend(1)?;
                if kind_reads(&types[id].kind, &writer.kind) {
                    let Some(fault) = self.check(id, writer_id, depth)?.into_iter().next() else {
                        return Some(Vec::new());
                    };
                    cause.get_or_insert(fault.cause.unwrap_or(fault.text));
                }
            }
        }
        let problem = format!("no branch of the reader's union can read the writer's {}", writer.describe());
        Some(vec![Fault { cause, ..self.fault("MISSING_UNION_BRANCH", &problem)? }])
    }

    fn named(&mut self, reader: &'a Type, writer: &'a Type, depth: usize) -> Faults {
        let mut faults = Vec::new();
        if split_name(&reader.name).1 != split_name(&writer.name).1 {
            self.spend(reader.aliases.len())?;
            if !reader.aliases.contains(&writer.name) {
                faults.push(self.mismatch(
                    "NAME_MISMATCH",
                    reader,
                    writer,
                    " without an alias for that name",
                )?);
            }
        }
        match (&reader.kind, &writer.kind) {
            (Kind::Fixed(r), Kind::Fixed(w)) if r != w => {
                let problem =
                    format!("the reader's {} has {r} bytes and the writer's {w}", reader.describe());
                faults.push(self.fault("FIXED_SIZE_MISMATCH", &problem)?);
            }
            (Kind::Enum { positions, default: None, .. }, Kind::Enum { symbols, .. }) => {
                self.spend(symbols.len())?;
                let mut missing = symbols.iter().filter(|&symbol| !positions.contains_key(symbol));
                let mut listed: Vec<_> =
                    missing.by_ref().take(MAX_LISTED_SYMBOLS).map(|s| quote(s)).collect();
                listed.extend(missing.next().map(|_| "and more".into()));
                if !listed.is_empty() {
                    let (name, listed) = (reader.describe(), listed.join(", "));
                    let problem =
                        format!("the reader's {name} has no default and lacks the writer's {listed}");
                    faults.push(self.fault("MISSING_ENUM_SYMBOLS", &problem)?);
                }
            }
            (Kind::Record { fields, .. }, Kind::Record { fields: written, positions, .. }) => {
                faults.extend(self.each(fields, |this, field| {
                    let names = field.aliases.iter().chain([&field.name]);
                    let sources = names.filter_map(|name| Some(written[*positions.get(name)?].type_id));
                    this.inside(&field.name, |this| this.field(field, sources, depth))
                })?);
                faults.truncate(MAX_INCOMPATIBILITIES);
            }
            _ => {}
        }
        Some(faults)
    }

    /// `sources` has the type of the writer's field for each of `field`'s aliases and its name.
    fn field(&mut self, field: &Field, mut sources: impl Iterator<Item = TypeId>, depth: usize) -> Faults {
        self.spend(1 + field.aliases.len())?;
        let source = sources.next();
        // A field that is its own alias is found twice. Java refuses that too.
        let (rule, problem) = match (source, sources.next()) {
            (Some(source), None) => return self.check(field.type_id, source, depth),
            (None, _) if field.default.is_some() => return Some(Vec::new()),
            (None, _) => (
                match self.reader.types[field.type_id].kind {
                    // Java goes on to compare such an enum with the writer's record.
                    Kind::Enum { default: Some(_), .. } => "TYPE_MISMATCH",
                    _ => "READER_FIELD_MISSING_DEFAULT_VALUE",
                },
                "the reader's field has no default and the writer lacks it",
            ),
            _ => (AMBIGUOUS_ALIAS, "the reader's name and aliases match more than once in the writer"),
        };
        Some(vec![self.fault(rule, problem)?])
    }
}

/// The same kind, or a promotion.
fn kind_reads(reader: &Kind, writer: &Kind) -> bool {
    reader.keyword() == writer.keyword()
        || matches!(
            (reader, writer),
            (Kind::Long, Kind::Int)
                | (Kind::Float, Kind::Int | Kind::Long)
                | (Kind::Double, Kind::Int | Kind::Long | Kind::Float)
                | (Kind::Bytes, Kind::String)
                | (Kind::String, Kind::Bytes)
        )
}
