//! What a write-ahead file holds, and whether a bad frame in it is torn or damaged.
//!
//! A torn write leaves each sector old or new, and was never acknowledged. So a bad frame is damage if:
//!
//! - a later frame, or the next file's header, says that it was durable;
//! - it fits one sector; or
//! - the file is in its first generation, where an old sector is all zeros, and the frame has no such sector.
//!
//! A file that is shorter than it was created is damaged too, if frames may have followed its end.
//! In every case, a frame that is wrong in only one bit is restored.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use bytes::Bytes;

use super::frame::{Frame, FrameKind, FrameLocation, WalEntry, claimed_bytes};
use crate::runtime::io::BLOCK_BYTES;

const SECTOR_BYTES: usize = 512;

#[derive(Debug)]
pub enum FrameFlaw {
    Torn,
    /// Either a flipped bit or a torn write. Its frame is restored, so nothing depends on which.
    Restored,
    /// A flipped bit. Its frame is restored.
    Flipped,
    /// Holds the frame's entries, unverified, if their lengths still match the space that the frame took.
    Damaged(Option<Vec<WalEntry>>),
}

#[derive(Default)]
pub struct WalFileContents {
    /// By position. Those of earlier generations are left out: their batches were synced in the segments.
    pub frames: BTreeMap<usize, Frame>,
    pub flaws: BTreeMap<usize, FrameFlaw>,
    /// The suspect logs that an earlier start recorded in this file.
    pub suspects: Option<Vec<WalEntry>>,
}

struct FlawClassifier<'a> {
    file_id: u64,
    file: &'a Bytes,
    generation: Option<u64>,
    was_all_zeros: bool,
    durable: BTreeSet<usize>,
}

impl WalFileContents {
    /// `durable` lists the frames that the other files' headers say were durable.
    pub fn of(file_id: u64, file: &Bytes, durable: &[FrameLocation]) -> Self {
        let (mut contents, mut restored, mut position) = (Self::default(), Vec::new(), 0);
        while position < file.len() {
            let rest = file.slice(position..);
            let frame = Frame::decode(file_id, &rest)
                .or_else(|| Frame::restore(file_id, &rest).inspect(|_| restored.push(position)));
            let len = frame.as_ref().map_or(BLOCK_BYTES, Frame::padded_bytes);
            match frame {
                Some(frame) if frame.trailer.is_some_and(|it| it.kind == FrameKind::Suspects) => {
                    contents.suspects = Some(frame.entries);
                }
                frame => contents.frames.extend(frame.map(|frame| (position, frame))),
            }
            position += len;
        }

        let first = contents.frames.values().next().and_then(|frame| frame.trailer);
        let generation = first.map(|trailer| trailer.generation);
        // Without its header, the first frame may be of any generation.
        let has_header = contents.frames.contains_key(&0);
        contents.frames.retain(|_, frame| !has_header || frame.trailer.map(|it| it.generation) == generation);
        let own = contents.frames.values().filter_map(|frame| Some(frame.trailer?.last_durable));
        let is_here =
            |it: &FrameLocation| it.file_id == file_id && generation.is_none_or(|own| own == it.generation);
        let classifier = FlawClassifier {
            file_id,
            file,
            generation,
            was_all_zeros: first.is_some_and(|trailer| trailer.kind == FrameKind::NewFileHeader),
            durable: own
                .chain(durable.iter().copied())
                .filter(is_here)
                .map(|it| it.position as usize)
                .collect(),
        };

        let mut end = 0;
        for (&position, frame) in &contents.frames {
            contents.flaws.extend(classifier.classify_gap(end..position).map(|flaw| (end, flaw)));
            if restored.binary_search(&position).is_ok() {
                let is_damage =
                    classifier.durable.contains(&position) || classifier.is_whole(position, frame.size_bytes);
                contents
                    .flaws
                    .insert(position, if is_damage { FrameFlaw::Flipped } else { FrameFlaw::Restored });
            }
            end = position + frame.padded_bytes();
        }
        contents.flaws.extend(classifier.classify_gap(end..usize::MAX).map(|flaw| (end, flaw)));
        let may_have_gone_on = end + BLOCK_BYTES > file.len()
            || contents.flaws.contains_key(&end)
            || contents.suspects.is_some();
        if may_have_gone_on && first.is_some_and(|trailer| file.len() < trailer.file_bytes as usize) {
            contents.flaws.insert(end, FrameFlaw::Damaged(None));
        }
        contents
    }
}

impl FlawClassifier<'_> {
    /// Classifies a range where a frame may have been started, and which holds no valid frame of this generation.
    fn classify_gap(&self, gap: Range<usize>) -> Option<FrameFlaw> {
        if gap.is_empty() {
            return None;
        }
        let bytes = self.file.slice(gap.start.min(self.file.len())..);
        let has_id = bytes.starts_with(&self.file_id.to_be_bytes());
        let is_bad_frame = has_id && Frame::decode(self.file_id, &bytes).is_none();
        let claimed = if has_id { claimed_bytes(&bytes) } else { self.was_all_zeros.then_some(SECTOR_BYTES) };
        let is_whole =
            (is_bad_frame || !has_id) && claimed.is_some_and(|size| self.is_whole(gap.start, size));
        let last_durable = self.durable.range(gap.clone()).next_back();
        if last_durable.is_none() && !is_whole {
            return is_bad_frame.then_some(FrameFlaw::Torn);
        }
        if self.generation.is_some() && gap == (0..BLOCK_BYTES) {
            return Some(FrameFlaw::Damaged(Some(Vec::new())));
        }
        let is_alone = |frame: &Frame| {
            frame.trailer.map(|trailer| trailer.generation) == self.generation
                && !frame.entries.is_empty()
                && last_durable.is_none_or(|&last| last == gap.start)
                && [gap.start + frame.padded_bytes(), usize::MAX].contains(&gap.end)
        };
        Some(FrameFlaw::Damaged(Frame::decode_unchecked(&bytes).filter(is_alone).map(|frame| frame.entries)))
    }

    /// Whether every sector of a write of this size must have reached the disk.
    fn is_whole(&self, position: usize, size_bytes: usize) -> bool {
        let sectors = self.file.get(position..position + size_bytes.next_multiple_of(SECTOR_BYTES));
        sectors.is_some_and(|sectors| {
            (size_bytes <= SECTOR_BYTES || self.was_all_zeros)
                && sectors.chunks(SECTOR_BYTES).all(|sector| sector != [0; SECTOR_BYTES])
        })
    }
}
