//! Confluent's rules for whether one Protobuf schema can read what another wrote.
//!
//! Messages are matched by name and fields by number. Each pair of messages is compared once, from a queue.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use prost_reflect::{Cardinality, FieldDescriptor, FileDescriptor, Kind, MessageDescriptor, OneofDescriptor};

use super::super::interface::{Incompatibility, MAX_INCOMPATIBILITIES, Steps};
use super::limits::one_line;
use super::types::{OWN_PATH, Types};

/// For each field and message that is looked at.
const STEPS_PER_ELEMENT: usize = 5;

pub fn compare(
    reader: (&Types, &FileDescriptor),
    writer: (&Types, &FileDescriptor),
    steps: &mut Steps,
) -> Vec<Incompatibility> {
    let mut comparison = Comparison {
        reader: reader.0,
        writer: writer.0,
        queue: VecDeque::new(),
        seen: BTreeSet::new(),
        blamed: BTreeSet::new(),
        found: Vec::new(),
    };
    let (read, written) = (reader.1.package_name(), writer.1.package_name());
    if read != written {
        let description = format!("the package is '{read}' in the reader and '{written}' in the writer");
        comparison.report("PACKAGE_CHANGED", description);
    }
    comparison.match_by_name(reader.1.messages(), writer.1.messages(), &None);
    comparison.run(steps);
    comparison.found
}

/// The schema's own field through which an imported message was reached.
type Origin = Option<Rc<str>>;

struct Comparison<'a> {
    reader: &'a Types,
    writer: &'a Types,
    queue: VecDeque<(MessageDescriptor, MessageDescriptor, Origin)>,
    /// Messages go by the address of their name, which may be long.
    seen: BTreeSet<(*const u8, *const u8)>,
    blamed: BTreeSet<Rc<str>>,
    found: Vec<Incompatibility>,
}

impl Comparison<'_> {
    fn report(&mut self, rule: &'static str, description: String) {
        if self.found.len() < MAX_INCOMPATIBILITIES {
            self.found.push(Incompatibility { rule, description: one_line(description) });
        }
    }

    fn enqueue(&mut self, reader: MessageDescriptor, writer: MessageDescriptor, origin: Origin) {
        if self.seen.insert((reader.full_name().as_ptr(), writer.full_name().as_ptr())) {
            self.queue.push_back((reader, writer, origin));
        }
    }

    fn run(&mut self, steps: &mut Steps) {
        while self.found.len() < MAX_INCOMPATIBILITIES
            && let Some((reader, writer, origin)) = self.queue.pop_front()
        {
            let size = |message: &MessageDescriptor| message.fields().len() + message.child_messages().len();
            if !steps.spend(STEPS_PER_ELEMENT * (1 + size(&reader) + size(&writer))) {
                return self.found.push(Steps::too_complex());
            }
            let before = self.found.len();
            self.oneofs(&reader, &writer);
            self.fields(&reader, &writer, &origin);
            self.match_by_name(reader.child_messages(), writer.child_messages(), &origin);
            if let Some(field) =
                origin.filter(|field| self.found.len() > before && self.blamed.insert(field.clone()))
            {
                let description = format!("the reader cannot read the writer's type of the field '{field}'");
                self.report("FIELD_NAMED_TYPE_CHANGED", description);
            }
        }
    }

    fn match_by_name(
        &mut self,
        read: impl Iterator<Item = MessageDescriptor>,
        written: impl Iterator<Item = MessageDescriptor>,
        origin: &Origin,
    ) {
        let mut read: BTreeMap<_, _> = read.map(|message| (message.name().to_owned(), message)).collect();
        let types = self.writer;
        for writer in written.filter(|message| !types.is_map_entry(message.full_name())) {
            match read.remove(writer.name()) {
                Some(reader) => self.enqueue(reader, writer, origin.clone()),
                None => {
                    let description =
                        format!("the reader lacks the writer's message '{}'", writer.full_name());
                    self.report("MESSAGE_REMOVED", description);
                }
            }
        }
    }

    /// Fields that the writer can set together must not share a oneof in the reader.
    fn oneofs(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor) {
        for oneof in reader.oneofs() {
            let (mut alone, mut sources) = (0, BTreeSet::new());
            for written in oneof.fields().filter_map(|field| writer.get_field(field.number())) {
                match oneof_of(&written) {
                    Some(source) => drop(sources.insert(source.name().to_owned())),
                    None => alone += 1,
                }
            }
            if alone + sources.len() > 1 {
                let rule = if alone > 1 {
                    "MULTIPLE_FIELDS_MOVED_TO_ONEOF"
                } else {
                    "FIELD_MOVED_TO_EXISTING_ONEOF"
                };
                let name = oneof.full_name();
                self.report(
                    rule,
                    format!("the reader's oneof '{name}' has fields that the writer can set together"),
                );
            }
        }
    }

    fn fields(&mut self, reader: &MessageDescriptor, writer: &MessageDescriptor, origin: &Origin) {
        // A oneof may be removed as a whole.
        let mut kept: BTreeSet<_> = reader.oneofs().map(|oneof| oneof.name().to_owned()).collect();
        let surviving =
            writer.oneofs().filter(|o| o.fields().any(|f| reader.get_field(f.number()).is_some()));
        kept.extend(surviving.map(|oneof| oneof.name().to_owned()));
        for written in writer.fields() {
            if let Some(read) = reader.get_field(written.number()) {
                self.field(&read, &written, origin);
            } else if oneof_of(&written).is_some_and(|oneof| kept.contains(oneof.name())) {
                let description = format!("the reader lacks the writer's oneof field {}", named(&written));
                self.report("ONEOF_FIELD_REMOVED", description);
            } else if written.is_required() {
                let description = format!("the reader lacks the writer's required field {}", named(&written));
                self.report("REQUIRED_FIELD_REMOVED", description);
            }
        }
        for read in reader.fields().filter(|f| f.is_required() && writer.get_field(f.number()).is_none()) {
            let description = format!("the writer lacks the reader's required field {}", named(&read));
            self.report("REQUIRED_FIELD_ADDED", description);
        }
    }

    fn field(&mut self, read: &FieldDescriptor, written: &FieldDescriptor, origin: &Origin) {
        let mut pairs = vec![("the field", read.clone(), written.clone())];
        let maps = (self.reader.map_of(&read.kind()), self.writer.map_of(&written.kind()));
        if let (Some((_, key, value)), Some((_, written_key, written_value))) = maps {
            pairs = vec![("the key of", key, written_key), ("the value of", value, written_value)];
        }
        for (part, ours, theirs) in pairs {
            let (our_kind, their_kind) = (ours.kind(), theirs.kind());
            let shape = |types: &Types, field: &FieldDescriptor| {
                (field.kind().as_message().is_some(), types.map_of(&field.kind()).is_some(), field.is_group())
            };
            let rule = match (&our_kind, &their_kind) {
                _ if shape(self.reader, &ours) != shape(self.writer, &theirs) => "FIELD_KIND_CHANGED",
                (Kind::Message(a), Kind::Message(b)) if local_name(a) != local_name(b) => {
                    "FIELD_NAMED_TYPE_CHANGED"
                }
                (Kind::Message(a), Kind::Message(b)) => {
                    // The schemas' own messages are matched by name anyway.
                    if a.parent_file().name() != OWN_PATH || b.parent_file().name() != OWN_PATH {
                        let origin = origin.clone().unwrap_or_else(|| read.full_name().into());
                        self.enqueue(a.clone(), b.clone(), Some(origin));
                    }
                    continue;
                }
                (a, b) if family(a) != family(b) => "FIELD_SCALAR_KIND_CHANGED",
                (Kind::String | Kind::Bytes, _) => continue,
                _ => match (label(self.reader, &ours), label(self.writer, &theirs)) {
                    (Some(a), Some(b)) if a != b => "FIELD_NUMERIC_LABEL_CHANGED",
                    _ => continue,
                },
            };
            let (ours, theirs) = (spelling(self.reader, &ours), spelling(self.writer, &theirs));
            self.report(
                rule,
                format!("{part} {} is {ours} in the reader and {theirs} in the writer", named(read)),
            );
        }
    }
}

fn named(field: &FieldDescriptor) -> String {
    format!("'{}' (number {})", field.full_name(), field.number())
}

/// Not the oneof that stands behind proto3's `optional`.
fn oneof_of(field: &FieldDescriptor) -> Option<OneofDescriptor> {
    field.containing_oneof().filter(|_| !field.field_descriptor_proto().proto3_optional())
}

fn local_name(message: &MessageDescriptor) -> &str {
    message.full_name()[message.package_name().len()..].trim_start_matches('.')
}

/// The label as written. Confluent does not compare a label with the lack of one.
fn label(types: &Types, field: &FieldDescriptor) -> Option<&'static str> {
    match field.cardinality() {
        Cardinality::Repeated => Some("repeated "),
        Cardinality::Required => Some("required "),
        Cardinality::Optional if types.is_implicit(field) || oneof_of(field).is_some() => None,
        Cardinality::Optional => field.kind().as_message().is_none().then_some("optional "),
    }
}

fn spelling(types: &Types, field: &FieldDescriptor) -> String {
    match field.kind() {
        kind if types.map_of(&kind).is_some() => "a map".into(),
        _ if field.is_group() => "a group".into(),
        kind => format!("{}{kind:?}", label(types, field).unwrap_or_default()),
    }
}

/// One type to stand for all that are written alike.
fn family(kind: &Kind) -> Kind {
    match kind {
        Kind::Int32 | Kind::Uint32 | Kind::Uint64 | Kind::Bool | Kind::Enum(_) => Kind::Int64,
        Kind::Sint32 => Kind::Sint64,
        Kind::Sfixed32 => Kind::Fixed32,
        Kind::Sfixed64 => Kind::Fixed64,
        Kind::String => Kind::Bytes,
        other => other.clone(),
    }
}
