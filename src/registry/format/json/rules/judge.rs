//! Collects the faults of one pair of nodes.

use std::fmt::Arguments;

use super::super::graph::{Graph, NodeId};
use super::super::message::clip;
use super::super::verdicts::{Pair, Verdicts};

pub enum Cause {
    /// A rule's name and what broke it.
    Rule(&'static str, String),
    /// A pair of children that failed.
    Inner(Pair),
}

/// A keyword and a name beneath it. Either may be empty.
pub type Step<'a> = [&'a str; 2];
pub const HERE: Step = ["", ""];

pub struct Judge<'a> {
    pub writer: &'a Graph,
    pub reader: &'a Graph,
    pub pair: Pair,
    pub verdicts: &'a mut Verdicts,
    /// The rules for every shape.
    pub rules: fn(&mut Judge),
    pub failed: bool,
    /// Kept only when explaining, since most failures are alternatives that were tried.
    pub faults: Option<Vec<(String, Cause)>>,
}

impl Judge<'_> {
    fn record(&mut self, step: Step, cause: impl FnOnce() -> Cause) {
        self.failed = true;
        if let Some(faults) = &mut self.faults {
            let parts: Vec<_> = step.into_iter().filter(|part| !part.is_empty()).map(clip).collect();
            faults.push((parts.join("/"), cause()));
        }
    }

    pub fn refuse(&mut self, step: Step, rule: &'static str, reason: Arguments) {
        self.record(step, || Cause::Rule(rule, reason.to_string()));
    }

    fn children(&self, writer: NodeId, reader: NodeId) -> Pair {
        Pair {
            writer: self.writer.nodes[writer].target,
            reader: self.reader.nodes[reader].target,
            ..self.pair
        }
    }

    pub fn holds(&mut self, writer: NodeId, reader: NodeId) -> bool {
        let pair = self.children(writer, reader);
        if !self.verdicts.spend(1) {
            return true;
        }
        let (writer, reader) = (self.writer, self.reader);
        if writer.shape(pair.writer).has_children() || reader.shape(pair.reader).has_children() {
            return self.verdicts.holds(pair, self.pair);
        }
        // Leaves are cheaper to judge again than to remember.
        let rules = self.rules;
        let mut judge =
            Judge { writer, reader, pair, verdicts: self.verdicts, rules, failed: false, faults: None };
        rules(&mut judge);
        !judge.failed
    }

    /// Whether the writer's schema, as a reader, can read the reader's.
    pub fn holds_reversed(&mut self, writer: NodeId, reader: NodeId) -> bool {
        let Pair { writer, reader, swapped } = self.children(writer, reader);
        self.verdicts.holds(Pair { writer: reader, reader: writer, swapped: !swapped }, self.pair)
    }

    /// Like [`Self::holds`], but a failure is this pair's too.
    pub fn require(&mut self, step: Step, writer: NodeId, reader: NodeId) -> bool {
        let (holds, pair) = (self.holds(writer, reader), self.children(writer, reader));
        if !holds {
            self.record(step, || Cause::Inner(pair));
        }
        holds
    }
}
