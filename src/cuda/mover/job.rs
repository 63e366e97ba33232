//! What the mover kernel can be asked to do.

use smallvec::SmallVec;

use super::wire::{self, MAX_SOURCES, THREADS, UNROLL, VECTOR, WORDS, mode, word};
use crate::cuda::{Reduction, Segment, tuning};

/// A slot's stamps, from the grain that holds the first byte concerned.
#[derive(Clone, Copy, Debug)]
pub struct Stamps {
    pub address: usize,
    pub value: u64,
}

#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub address: usize,
    /// For memory that another kernel is still writing.
    pub gate: Option<Stamps>,
}

/// One side of a copy is blocks with gaps between them.
#[derive(Clone, Copy, Debug)]
pub struct Gaps {
    pub block: usize,
    pub gap: usize,
    pub in_destination: bool,
}

/// A copy of one source, or a reduction of several.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub to: usize,
    pub bytes: usize,
    pub sources: SmallVec<Source, 2>,
    pub gaps: Option<Gaps>,
    pub reduction: Option<Reduction>,
    /// Stamp each grain of the destination once it is written.
    pub stamps: Option<Stamps>,
    /// A word of pinned memory that gets `bytes` at the end.
    pub notify: Option<usize>,
    /// The CPU or another GPU reads the destination.
    pub system_scope: bool,
    /// Nobody reads the source again, so the cache need not write it back. It must start a grain.
    pub discard: bool,
    /// Finishes a job that gave up, now that its sources are complete.
    pub resume: bool,
}

impl Job {
    pub const MAX_SOURCES: usize = MAX_SOURCES;

    /// The widest load that every address of the job allows.
    pub fn unit(&self) -> usize {
        let gaps = self
            .gaps
            .map_or(0, |gaps| gaps.block | gaps.gap | self.bytes);
        let all = self
            .sources
            .iter()
            .fold(VECTOR | self.to | gaps, |all, source| all | source.address);
        1 << all.trailing_zeros()
    }

    pub(super) fn is_possible(&self) -> bool {
        let countable = |gaps: Gaps| gaps.block.max(self.bytes) / self.unit() <= u32::MAX as usize;
        (1..=MAX_SOURCES).contains(&self.sources.len())
            && self.gaps.is_none_or(countable)
            && self
                .reduction
                .is_none_or(|how| self.unit() >= how.element.bytes())
    }

    /// A small job is spread so that a thread waits for memory once; a large one saves on fences.
    fn tile_bytes(&self, workers: u32) -> usize {
        let large = tuning().tile_bytes;
        let wide = self.unit() == VECTOR && self.gaps.is_none() && self.reduction.is_none();
        if wide || self.bytes >= large * workers as usize {
            large
        } else {
            (THREADS * UNROLL * self.unit()).max(Segment::GRAIN)
        }
    }

    /// The words, without tags, and how many workers they occupy.
    pub(super) fn encode(&self, first_worker: u32, workers: u32) -> ([u64; WORDS], u32) {
        let (unit, tile) = (self.unit(), self.tile_bytes(workers));
        let occupied = self.bytes.div_ceil(tile).clamp(1, workers as usize) as u32;
        let mut words = [0; WORDS];
        words[word::TO] = self.to as u64;
        words[word::BYTES] = self.bytes as u64;
        words[word::MODE] = mode::FIRST_WORKER.holding(first_worker)
            | mode::WORKERS.holding(occupied)
            | mode::TILE_LOG2.holding(tile.ilog2())
            | mode::UNIT_LOG2.holding(unit.ilog2())
            | mode::SOURCES.holding(self.sources.len() as u64)
            | mode::SYSTEM.holding(self.system_scope)
            | mode::GATED.holding(self.sources.iter().any(|source| source.gate.is_some()))
            | mode::DISCARD.holding(self.discard)
            | mode::RESUME.holding(self.resume);
        words[word::BLOCK] = u32::MAX.into();
        if let Some(gaps) = self.gaps {
            words[word::MODE] |= mode::SCATTER.holding(gaps.in_destination);
            words[word::BLOCK] = (gaps.block / unit) as u64;
            words[word::GAP] = gaps.gap as u64;
        }
        if let Some(Reduction { op, element }) = self.reduction {
            words[word::MODE] |= mode::OP.holding(op as u8)
                | mode::ELEMENT_LOG2.holding(element.bytes().ilog2())
                | mode::FLOAT.holding(element.is_float())
                | mode::SIGNED.holding(element.is_signed_integer());
        }
        let stamp_words = |stamps: Option<Stamps>| {
            stamps.map_or([0; 2], |stamps| {
                [stamps.address as u64, wire::stamp_value(stamps.value)]
            })
        };
        [words[word::STAMPS], words[word::STAMP]] = stamp_words(self.stamps);
        words[word::NOTIFY] = self.notify.unwrap_or(0) as u64;
        for (place, source) in words[word::SOURCES..]
            .as_chunks_mut::<{ word::PER_SOURCE }>()
            .0
            .iter_mut()
            .zip(&self.sources)
        {
            let [stamps, value] = stamp_words(source.gate);
            *place = [source.address as u64, stamps, value];
        }
        (words, occupied)
    }
}
