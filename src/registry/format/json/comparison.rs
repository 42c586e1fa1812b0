//! Judges pairs of nodes until no verdict changes, and then explains why the roots failed.

use std::collections::BTreeSet;

use super::super::interface::{Incompatibility, MAX_INCOMPATIBILITIES, Steps};
use super::graph::Graph;
use super::message::join;
use super::rules::{self, Cause};
use super::verdicts::{Pair, Verdicts};

pub fn compare(writer: &Graph, reader: &Graph, steps: &mut Steps) -> Vec<Incompatibility> {
    let root = Pair { writer: writer.nodes[0].target, reader: reader.nodes[0].target, swapped: false };
    let mut verdicts = Verdicts::default();
    verdicts.steps = steps.clone();
    verdicts.holds(root, root);
    while verdicts.spend(1)
        && let Some(pair) = verdicts.next()
    {
        if !rules::holds(writer, reader, pair, &mut verdicts) {
            verdicts.fail(pair);
        }
    }
    // A pair that many paths lead to is explained once.
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    let mut stack = vec![("#".to_owned(), Cause::Inner(root))];
    while found.len() < MAX_INCOMPATIBILITIES
        && let Some((path, cause)) = stack.pop()
    {
        match cause {
            Cause::Rule(rule, reason) => {
                found.push(Incompatibility { rule, description: format!("At '{path}', {reason}.") });
            }
            Cause::Inner(pair) if seen.insert(pair) => {
                let faults = rules::explain(writer, reader, pair, &mut verdicts);
                if !verdicts.spend(1) {
                    found.push(Steps::too_complex());
                    break;
                }
                stack.extend(faults.into_iter().rev().map(|(step, cause)| (join(&path, &step), cause)));
            }
            Cause::Inner(_) => {}
        }
    }
    *steps = verdicts.steps;
    found
}
