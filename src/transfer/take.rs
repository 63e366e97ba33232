//! Reading a message out of a slot, as closely behind its writer as the place allows.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::copy::{copy, plan, stream_on_host};
use super::{Place, Slot, Transfer, Work};
use crate::cuda::{Error, Gpu, Job, Memory, OneStep, Outcome, Result, Submitted, Worth, tuning};
use crate::layout::Region;

/// Pieces in flight. With two the bus stays busy, and what arrives meanwhile goes as one.
const PIECES: usize = 2;
/// What the CPU copies in one poll.
const LARGEST_BLOCKING_PIECE: usize = 4 << 20;

/// Copies `to.bytes` from offset `skip`. It may start before the writer has, and advances as it is polled.
pub fn take(slot: &Slot, skip: usize, to: &Region) -> Result<Transfer> {
    let from = slot.region(skip, to.bytes)?;
    if to.bytes == 0 {
        return Ok(Transfer::done());
    }
    to.memory.ensure_allocated()?;
    let (slot, range, to) = (slot.clone(), skip..skip + to.bytes, to.clone());
    let mut transfer = if matches!(slot.place, Place::Device(..))
        && to.memory.on_device()
        && let gpu = Gpu::of(to.memory)?
        && let Some((job, _)) = plan(&gpu, &from, &to)
    {
        Transfer::new(ByMover {
            stage: Stage::Waiting,
            gpu,
            job,
            slot,
            range,
            from,
            to,
        })
    } else {
        Transfer::new(InPieces {
            pieces: VecDeque::new(),
            started: 0,
            slot,
            range,
            from,
            to,
        })
    };
    transfer.poll()?;
    Ok(transfer)
}

struct ByMover {
    stage: Stage,
    gpu: Arc<Gpu>,
    job: Job,
    slot: Slot,
    range: Range<usize>,
    from: Region,
    to: Region,
}

enum Stage {
    Waiting,
    /// The kernel is close behind the writer's.
    Following(Submitted),
    /// The writer was too slow for that, or there is no kernel.
    WaitingForAll {
        begun: bool,
    },
    Finishing(Transfer),
}

impl Work for ByMover {
    fn poll(&mut self) -> Result<bool> {
        self.stage = match &mut self.stage {
            Stage::Finishing(transfer) => return transfer.poll(),
            Stage::Following(submitted) => match submitted.poll()? {
                None => return Ok(false),
                Some(Outcome::Done) => return Ok(true),
                Some(Outcome::GaveUp) => Stage::WaitingForAll { begun: true },
            },
            Stage::Waiting if self.slot.is_written(&self.range)? => {
                Stage::Finishing(self.finish(false)?)
            }
            Stage::Waiting if self.slot.followed(&self.gpu, self.range.start).is_some() => self
                .submit(false)
                .map_or(Stage::WaitingForAll { begun: false }, Stage::Following),
            &mut Stage::WaitingForAll { begun } if self.slot.is_written(&self.range)? => {
                Stage::Finishing(self.finish(begun)?)
            }
            _ => return Ok(false),
        };
        Ok(false)
    }
}

impl ByMover {
    fn discards(&self) -> bool {
        let local = matches!(&self.slot.place, Place::Device(segment, _) if !segment.is_remote());
        local
            && self.slot.sole_reader
            && self.range.start == 0
            && self.to.bytes >= tuning().discard_from
    }

    fn submit(&mut self, written: bool) -> Option<Submitted> {
        self.job.discard = self.discards();
        self.job.resume = written;
        self.job.sources[0].gate = self
            .slot
            .stamps(self.range.start)
            .filter(|_| !written || self.job.discard);
        self.gpu.submit(&self.job, Worth::ALaunch, || ())
    }

    fn finish(&mut self, begun: bool) -> Result<Transfer> {
        match self.submit(true) {
            Some(submitted) => Ok(submitted.into()),
            None if begun && self.discards() => {
                Err(Error::Other("a kernel failed in the middle of a message"))
            }
            None => copy(&self.from, &self.to),
        }
    }
}

/// Copies whatever the writer has published. A destination with a layout takes it all at once.
struct InPieces {
    pieces: VecDeque<Transfer>,
    started: usize,
    slot: Slot,
    range: Range<usize>,
    from: Region,
    to: Region,
}

impl Work for InPieces {
    fn poll(&mut self) -> Result<bool> {
        if self.started < self.to.bytes && self.pieces.len() < PIECES {
            self.start_piece()?;
        }
        while let Some(oldest) = self.pieces.front_mut() {
            if !oldest.poll()? {
                return Ok(false);
            }
            self.pieces.pop_front();
        }
        Ok(self.started == self.to.bytes)
    }
}

impl InPieces {
    fn start_piece(&mut self) -> Result<()> {
        let written = self
            .slot
            .progress
            .written(self.range.end)?
            .saturating_sub(self.range.start);
        let complete = written == self.to.bytes;
        if self.to.layout.is_some() {
            if complete {
                self.pieces.push_back(copy(&self.from, &self.to)?);
                self.started = written;
            }
            return Ok(());
        }
        let on_device = self.to.memory.on_device();
        let by_cpu = !on_device && !self.from.memory.on_device();
        let smallest = if by_cpu { 1 } else { tuning().piece_min };
        if complete || written >= self.started + smallest {
            let _step = OneStep::begin();
            let blocks = !on_device || self.from.memory == Memory::HOST;
            let end = if blocks {
                written.min(self.started + LARGEST_BLOCKING_PIECE)
            } else {
                written
            };
            let (from, to) = (
                self.from.slice(self.started..end),
                self.to.slice(self.started..end),
            );
            if by_cpu && self.to.bytes >= tuning().stream_from {
                stream_on_host(from.address, to.address, to.bytes);
            } else {
                self.pieces.push_back(copy(&from, &to)?);
            }
            self.started = end;
        }
        Ok(())
    }
}
