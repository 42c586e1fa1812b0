//! Pairs the members of two lists one to one, asking about as few pairs as it can.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

/// The first row that is left without a column of its own, if any. Rows and columns are given by their hints:
/// equal hints probably fit, and so do equal places. `fits` returns `None` to give up.
pub fn unmatched(
    rows: &[u64],
    columns: &[u64],
    mut fits: impl FnMut(usize, usize) -> Option<bool>,
) -> Option<usize> {
    let by_hint: BTreeMap<_, _> = columns.iter().zip(0..).collect();
    let (mut row_of, mut column_of) = (vec![None; columns.len()], vec![None; rows.len()]);
    let hinted = rows.iter().enumerate().filter_map(|(row, hint)| Some((row, *by_hint.get(hint)?)));
    for (row, column) in hinted.chain((0..rows.len()).zip(0..columns.len())) {
        if column_of[row].is_none() && row_of[column].is_none() && fits(row, column)? {
            (row_of[column], column_of[row]) = (Some(row), Some(column));
        }
    }
    let mut free: BTreeSet<_> = (0..columns.len()).filter(|column| row_of[*column].is_none()).collect();
    for start in 0..rows.len() {
        if column_of[start].is_some() {
            continue;
        }
        // A breadth-first search for rows that can move over to make room.
        let (mut queue, mut reached_from) = (VecDeque::from([start]), BTreeMap::new());
        let mut end = None;
        while end.is_none() {
            let Some(row) = queue.pop_front() else { return Some(start) };
            // All free columns are tried, so that one round of a comparison learns about them all.
            for &column in &free {
                if fits(row, column)? && end.is_none() {
                    reached_from.insert(column, row);
                    end = Some(column);
                }
            }
            if end.is_none() {
                for (column, holder) in row_of.iter().enumerate() {
                    if let Some(holder) = holder
                        && fits(row, column)?
                        && !reached_from.contains_key(&column)
                    {
                        reached_from.insert(column, row);
                        queue.push_back(*holder);
                    }
                }
            }
        }
        free.remove(&end?);
        while let Some(column) = end {
            let row = reached_from[&column];
            row_of[column] = Some(row);
            end = column_of[row].replace(column);
        }
    }
    None
}
