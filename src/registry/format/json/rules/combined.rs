//! The rules for `allOf`, `anyOf` and `oneOf`.

use super::super::graph::{Combinator, Combined};
use super::super::matching::unmatched;
use super::judge::{HERE, Judge};

/// Whether the reader has an alternative for a plain writer.
pub fn reader_only(judge: &mut Judge, reader: &Combined) -> bool {
    let writer = judge.pair.writer;
    (reader.members.len() == 1 || reader.combinator != Combinator::All)
        && any(reader, |member| judge.holds(writer, member))
}

/// Whether a plain reader can read something that the writer always meets.
pub fn writer_only(judge: &mut Judge, writer: &Combined) -> bool {
    let reader = judge.pair.reader;
    (writer.members.len() == 1 || writer.combinator == Combinator::All)
        && any(writer, |member| judge.holds(member, reader))
}

/// Asks about every member, or else a long list would be judged again for each one that fails.
fn any(combined: &Combined, mut holds: impl FnMut(usize) -> bool) -> bool {
    combined.members.iter().filter(|(member, _)| holds(*member)).count() > 0
}

pub fn both(judge: &mut Judge, writer: &Combined, reader: &Combined) {
    let (old, new) = (writer.members.len(), reader.members.len());
    let (old_keyword, new_keyword) = (writer.combinator.keyword(), reader.combinator.keyword());
    let comparable = writer.combinator == reader.combinator
        || reader.combinator == Combinator::Any
        || (old == 1 && (new == 1 || reader.combinator == Combinator::One))
        || (new == 1 && writer.combinator == Combinator::All);
    if !comparable {
        let reason = format_args!("the writer has {old_keyword}, but the reader has {new_keyword}");
        return judge.refuse(HERE, "COMBINED_TYPE_CHANGED", reason);
    }
    if new > old && reader.combinator == Combinator::All {
        let reason = format_args!("the reader has {new} conditions and the writer only {old}");
        judge.refuse(HERE, "PRODUCT_TYPE_EXTENDED", reason);
    } else if new < old && writer.combinator != Combinator::All {
        let reason = format_args!("the writer has {old} alternatives and the reader only {new}");
        judge.refuse(HERE, "SUM_TYPE_NARROWED", reason);
    }
    // Each member of the shorter list needs a counterpart of its own.
    let (rows, columns) = if old <= new { (writer, reader) } else { (reader, writer) };
    let hints = |combined: &Combined| combined.members.iter().map(|(_, hint)| *hint).collect::<Vec<_>>();
    let left_over = unmatched(&hints(rows), &hints(columns), |row, column| {
        let (row, column) = (rows.members[row].0, columns.members[column].0);
        let holds = if old <= new { judge.holds(row, column) } else { judge.holds(column, row) };
        judge.verdicts.spend(0).then_some(holds)
    });
    if let Some(row) = left_over {
        let (own, other, graph) =
            if old <= new { ("writer", "reader", judge.writer) } else { ("reader", "writer", judge.reader) };
        let shape = graph.shape(rows.members[row].0).name();
        let reason = format_args!(
            "the {own}'s subschema {row} ({shape}) has no compatible counterpart in the {other}"
        );
        judge.refuse(HERE, "COMBINED_TYPE_SUBSCHEMAS_CHANGED", reason);
    }
}
