//! The unfinished records of a share partition, as spans in small pages.
//!
//! A page is the unit of storage and of indexing, so the cost of a change does not depend on how many records
//! there are. Each page is stored in a numbered *slot*. Slots are reused, so that a busy queue leaves no trail of
//! tombstones in the compacted state topic.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::span::{Packed, RecordCounts, RecordState, Span};

const MAX_PAGE_SPANS: usize = 64;
/// The approximate size of a page's entries in the maps.
const PAGE_OVERHEAD_BYTES: usize = 224;

struct Page {
    slot: u32,
    /// In order, and never empty.
    spans: Vec<Span>,
    counts: RecordCounts,
    next_due_ms: Option<i64>,
}

impl Page {
    fn size_bytes(&self) -> usize {
        PAGE_OVERHEAD_BYTES + self.spans.capacity() * size_of::<Span>()
    }
}

/// A page is known by its first offset.
#[derive(Default)]
pub(super) struct SpanMap {
    pages: BTreeMap<i64, Page>,
    with_available: BTreeSet<i64>,
    with_dead_letters: BTreeSet<i64>,
    by_due_ms: BTreeSet<(i64, i64)>,
    counts: RecordCounts,
    size_bytes: usize,
    /// The slots that have changed since the last update, each with the page that it now holds.
    changed: BTreeMap<u32, Option<i64>>,
    free_slots: BTreeSet<u32>,
    slot_count: u32,
}

impl SpanMap {
    pub fn counts(&self) -> RecordCounts {
        self.counts
    }

    pub fn size_bytes(&self) -> usize {
        self.size_bytes
    }

    pub fn changed_pages(&self) -> usize {
        self.changed.len()
    }

    pub fn first(&self) -> Option<i64> {
        self.pages.keys().next().copied()
    }

    pub fn next_due_ms(&self) -> Option<i64> {
        self.by_due_ms.first().map(|(due_ms, _)| *due_ms)
    }

    /// No page before the one with this key holds `offset` or anything later.
    fn key_at(&self, offset: i64) -> i64 {
        self.pages.range(..=offset).next_back().map_or(offset, |(key, _)| *key)
    }

    /// Where the first `pages` pages after `from` end.
    pub fn reach(&self, from: i64, pages: usize) -> i64 {
        self.pages.range(from..).nth(pages).map_or(i64::MAX, |(key, _)| *key)
    }

    /// The parts of spans that lie within `offsets`.
    pub fn within(&self, offsets: Range<i64>) -> impl Iterator<Item = Span> {
        let pages =
            self.pages.range(self.key_at(offsets.start)..).take_while(move |(key, _)| **key < offsets.end);
        pages
            .flat_map(|(_, page)| &page.spans)
            .filter_map(move |span| span.within(offsets.start..offsets.end))
    }

    pub fn available_from(&self, from: i64) -> impl Iterator<Item = Span> {
        let spans = self.with_available.range(self.key_at(from)..).flat_map(|key| &self.pages[key].spans);
        spans
            .filter(|span| span.state == RecordState::Available)
            .filter_map(move |span| span.within(from..i64::MAX))
    }

    /// What lies within `offsets` of the pages that have a record due before `wall_ms`, the most urgent first.
    pub fn pages_due_before(&self, wall_ms: i64, offsets: Range<i64>) -> impl Iterator<Item = Span> {
        let keys = self.key_at(offsets.start)..offsets.end;
        let due = self.by_due_ms.range(..(wall_ms, i64::MIN)).filter(move |(_, key)| keys.contains(key));
        due.flat_map(|(_, key)| &self.pages[key].spans).filter_map(move |span| span.within(offsets.clone()))
    }

    pub fn next_page_with_dead_letters(&self, from: i64) -> impl Iterator<Item = Span> {
        let spans_of = move |key: &i64| {
            let spans =
                self.pages[key].spans.iter().filter(|it| matches!(it.state, RecordState::DeadLetter(_)));
            spans.filter_map(move |span| span.within(from..i64::MAX))
        };
        let mut pages = self.with_dead_letters.range(self.key_at(from)..).map(spans_of);
        pages.find(|spans| spans.clone().next().is_some()).into_iter().flatten()
    }

    /// The spans must ascend, and follow all others.
    pub fn append(&mut self, spans: impl IntoIterator<Item = Span>) {
        let mut spans = spans.into_iter().peekable();
        if spans.peek().is_none() {
            return;
        }
        let last = self.pages.last_key_value().filter(|(_, page)| page.spans.len() < MAX_PAGE_SPANS);
        let mut all = last.map(|(key, _)| *key).map_or(Vec::new(), |key| self.remove_page(key));
        spans.for_each(|span| push(&mut all, span));
        all.chunks(MAX_PAGE_SPANS).for_each(|spans| self.add_page(spans.to_vec()));
    }

    /// Replaces each part of a span within `offsets`. `change` must keep its offsets, or return `None` to finish it.
    pub fn update(&mut self, offsets: Range<i64>, mut change: impl FnMut(Span) -> Option<Span>) {
        if offsets.is_empty() {
            return;
        }
        let keys: Vec<_> =
            self.pages.range(self.key_at(offsets.start)..offsets.end).map(|(key, _)| *key).collect();
        for key in keys {
            let old = &self.pages[&key].spans;
            let (mut new, mut has_changed) = (Vec::with_capacity(old.len() + 2), false);
            for span in old {
                let Some(inside) = span.within(offsets.clone()) else {
                    push(&mut new, *span);
                    continue;
                };
                let changed = change(inside);
                has_changed |= changed != Some(inside);
                let parts = [span.within(0..offsets.start), changed, span.within(offsets.end..i64::MAX)];
                parts.into_iter().flatten().for_each(|part| push(&mut new, part));
            }
            if has_changed {
                self.remove_page(key);
                if new.len() > MAX_PAGE_SPANS {
                    let second_half = new.split_off(new.len() / 2);
                    self.add_page(second_half);
                }
                self.add_page(new);
            }
        }
    }

    /// This needs no update, since a load finds those records due as well.
    pub fn make_due_records_available(&mut self, wall_ms: i64, max_pages: usize) {
        let due = self.by_due_ms.range(..=(wall_ms, i64::MAX)).take(max_pages);
        for key in due.map(|(_, key)| *key).collect::<Vec<_>>() {
            let (Page { slot, spans, .. }, mut new) = (self.unindex(key), Vec::new());
            for span in spans {
                let is_due = matches!(span.state, RecordState::Waiting(due_ms) if due_ms <= Packed(wall_ms));
                push(&mut new, if is_due { Span { state: RecordState::Available, ..span } } else { span });
            }
            self.index(slot, new);
        }
    }

    /// Each changed slot with its spans, of which an emptied one has none.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (u32, &[Span])> {
        let changed = std::mem::take(&mut self.changed);
        changed.into_iter().map(|(slot, key)| (slot, key.map_or(&[][..], |key| &self.pages[&key].spans)))
    }

    /// Adds a stored page. The slots must ascend. Returns `false` if the page overlaps another.
    pub fn restore_page(&mut self, slot: u32, spans: Vec<Span>) -> bool {
        let Some((first, last)) = spans.first().zip(spans.last()) else { return false };
        let before = self.pages.range(..last.end()).next_back().and_then(|(_, page)| page.spans.last());
        if before.is_some_and(|before| before.end() > first.first) {
            return false;
        }
        self.free_slots.extend(self.slot_count..slot);
        self.slot_count = slot + 1;
        self.index(slot, spans);
        true
    }

    fn add_page(&mut self, spans: Vec<Span>) {
        let Some(first) = spans.first() else { return };
        let slot = self.free_slots.pop_first().unwrap_or_else(|| {
            self.slot_count += 1;
            self.slot_count - 1
        });
        self.changed.insert(slot, Some(first.first));
        self.index(slot, spans);
    }

    fn remove_page(&mut self, key: i64) -> Vec<Span> {
        let Page { slot, spans, .. } = self.unindex(key);
        self.free_slots.insert(slot);
        self.changed.insert(slot, None);
        spans
    }

    fn index(&mut self, slot: u32, mut spans: Vec<Span>) {
        spans.shrink_to_fit();
        let (key, mut page) =
            (spans[0].first, Page { slot, spans, counts: RecordCounts::default(), next_due_ms: None });
        for span in &page.spans {
            page.counts.count(span);
            if let RecordState::Waiting(Packed(due_ms)) = span.state {
                page.next_due_ms = Some(page.next_due_ms.map_or(due_ms, |next_ms| next_ms.min(due_ms)));
            }
        }
        self.with_available.extend((page.counts.available > 0).then_some(key));
        self.with_dead_letters.extend((page.counts.dead_letters > 0).then_some(key));
        self.by_due_ms.extend(page.next_due_ms.map(|due_ms| (due_ms, key)));
        (self.counts, self.size_bytes) = (self.counts + page.counts, self.size_bytes + page.size_bytes());
        self.pages.insert(key, page);
    }

    fn unindex(&mut self, key: i64) -> Page {
        let page = self.pages.remove(&key).expect("the key was just looked up");
        self.with_available.remove(&key);
        self.with_dead_letters.remove(&key);
        page.next_due_ms.inspect(|&due_ms| _ = self.by_due_ms.remove(&(due_ms, key)));
        (self.counts, self.size_bytes) = (self.counts - page.counts, self.size_bytes - page.size_bytes());
        page
    }
}

fn push(spans: &mut Vec<Span>, span: Span) {
    match spans.last_mut().and_then(|last| Some((last.joined(span)?, last))) {
        Some((joined, last)) => *last = joined,
        None => spans.push(span),
    }
}
