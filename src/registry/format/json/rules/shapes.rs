//! Picks the rules that apply to two shapes.

use super::super::graph::{Graph, Shape};
use super::super::verdicts::{Pair, Verdicts};
use super::judge::{Cause, HERE, Judge};
use super::{combined, containers, scalars};

pub fn holds(writer: &Graph, reader: &Graph, pair: Pair, verdicts: &mut Verdicts) -> bool {
    let (writer, reader) = if pair.swapped { (reader, writer) } else { (writer, reader) };
    let mut judge = Judge { writer, reader, pair, verdicts, rules, failed: false, faults: None };
    rules(&mut judge);
    !judge.failed
}

/// Each fault with its path from the pair. None leads beneath a `not`, so the pair is never swapped.
pub fn explain(writer: &Graph, reader: &Graph, pair: Pair, verdicts: &mut Verdicts) -> Vec<(String, Cause)> {
    let mut judge = Judge { writer, reader, pair, verdicts, rules, failed: false, faults: Some(Vec::new()) };
    rules(&mut judge);
    judge.faults.unwrap_or_default()
}

fn rules(judge: &mut Judge) {
    let (writer, reader) = (&judge.writer.nodes[judge.pair.writer], &judge.reader.nodes[judge.pair.reader]);
    let same_shape = std::mem::discriminant(&writer.shape) == std::mem::discriminant(&reader.shape);
    if !judge.verdicts.spend(if same_shape { writer.weight + reader.weight } else { 1 }) {
        return;
    }
    match (&writer.shape, &reader.shape) {
        (Shape::Never, _) | (_, Shape::Any) => {}
        (Shape::String { limits: old, pattern: old_pattern }, Shape::String { limits, pattern }) => {
            scalars::limits(judge, old, limits);
            scalars::pattern(judge, old_pattern, pattern);
        }
        (Shape::Number { limits: old, integer: was_integer }, Shape::Number { limits, integer }) => {
            scalars::limits(judge, old, limits);
            scalars::multiple_of(judge, old, limits);
            if *integer && !was_integer {
                judge.refuse(
                    HERE,
                    "TYPE_NARROWED",
                    format_args!("the reader needs an integer and the writer does not"),
                );
            }
        }
        (Shape::Const(old), Shape::Const(new)) if old != new => {
            judge.refuse(
                ["const", ""],
                "ENUM_ARRAY_CHANGED",
                format_args!("the reader and the writer differ"),
            );
        }
        (Shape::Enum(old), Shape::Enum(new)) => scalars::enumeration(judge, old, new),
        (Shape::Object(old), Shape::Object(new)) => containers::object(judge, old, new),
        (Shape::Array(old), Shape::Array(new)) => containers::array(judge, old, new),
        (Shape::Combined(old), Shape::Combined(new)) => combined::both(judge, old, new),
        (Shape::Not(old), Shape::Not(new)) if !judge.holds_reversed(*old, *new) => {
            judge.refuse(
                ["not", ""],
                "NOT_TYPE_EXTENDED",
                format_args!("the reader excludes more than the writer"),
            );
        }
        _ if same_shape || (writer.is_connect_bytes && reader.is_connect_bytes) => {}
        (Shape::Combined(old), _) if combined::writer_only(judge, old) => {}
        (_, Shape::Combined(new)) if combined::reader_only(judge, new) => {}
        (old, new) => {
            let (old, new) = (old.name(), new.name());
            judge.refuse(
                HERE,
                "TYPE_CHANGED",
                format_args!("the writer has {old}, but the reader has {new}"),
            );
        }
    }
}
