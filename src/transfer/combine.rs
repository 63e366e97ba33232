//! Reductions over slots and local memory, in a fixed order.

use std::slice;
use std::sync::Arc;

use super::bounce::Bounce;
use super::copy::{copy, may_be_on_host};
use super::put::is_being_read;
use super::{Slot, Transfer, Work};
use crate::cuda::{Error, Gpu, Job, Outcome, Reduction, Result, Source, Submitted, Worth, tuning};
use crate::layout::Region;

/// What the CPU combines in one poll.
const CPU_CHUNK: usize = 1 << 20;

#[derive(Clone)]
pub enum Operand {
    /// A slot, from this offset on.
    Slot(Slot, usize),
    /// Contiguous memory of this process.
    Local(Region),
}

/// `to = ((a0 op a1) op a2)...`, with the same bits whether the GPU or the CPU does it. `to` is contiguous,
/// and may be one of the local operands. It is written only once this process's puts have read it.
pub fn combine(operands: &[Operand], how: Reduction, to: &Region) -> Result<Transfer> {
    if operands.is_empty() || to.layout.is_some() || !to.bytes.is_multiple_of(how.element.bytes()) {
        return Err(Error::Other(
            "a reduction needs an operand and a contiguous result of whole elements",
        ));
    }
    let inputs = operands
        .iter()
        .map(|operand| Input::new(operand, to.bytes))
        .collect::<Result<Vec<_>>>()?;
    if to.bytes == 0 {
        return Ok(Transfer::done());
    }
    inputs
        .iter()
        .map(|input| &input.region)
        .chain([to])
        .try_for_each(|region| region.memory.ensure_allocated())?;
    let gpu = to
        .memory
        .on_device()
        .then(|| Gpu::of(to.memory))
        .transpose()?
        .filter(|gpu| suits(gpu, &inputs, to));
    if let Some(gpu) = &gpu
        && operands.len() > Job::MAX_SOURCES
        && let Ok(buffer) = gpu.scratch(to.bytes)
    {
        let (first, rest) = operands.split_at(Job::MAX_SOURCES);
        let partial = Region::contiguous(buffer.address(), to.bytes, buffer.memory());
        let (rest, to) = (
            [&[Operand::Local(partial.clone())], rest].concat(),
            to.clone(),
        );
        return Ok(combine(first, how, &partial)?
            .then(move || combine(&rest, how, &to))
            .keeping(buffer));
    }
    // A second try would fold the result into itself.
    let in_place = inputs
        .iter()
        .any(|input| input.region.address == to.address);
    let stage = Stage::Waiting {
        may_follow: !in_place,
    };
    let mut transfer = Transfer::new(Combining {
        stage,
        gpu,
        inputs,
        how,
        to: to.clone(),
    });
    transfer.poll()?;
    Ok(transfer)
}

/// On a time-sliced card, the CPU has finished a small reduction before a kernel could start.
fn suits(gpu: &Gpu, inputs: &[Input], to: &Region) -> bool {
    let waits_for_switch = tuning().combines_on_cpu(gpu, to.bytes);
    let from_host = inputs.iter().any(|input| !input.region.memory.on_device());
    inputs.iter().all(|input| gpu.reaches(input.region.memory)) && !(waits_for_switch && from_host)
}

struct Input {
    region: Region,
    slot: Option<(Slot, usize)>,
}

impl Input {
    fn new(operand: &Operand, bytes: usize) -> Result<Input> {
        match operand {
            Operand::Slot(slot, skip) => Ok(Input {
                region: slot.region(*skip, bytes)?,
                slot: Some((slot.clone(), *skip)),
            }),
            Operand::Local(region) if region.layout.is_none() && region.bytes >= bytes => {
                Ok(Input {
                    region: region.truncated(bytes),
                    slot: None,
                })
            }
            Operand::Local(_) => Err(Error::Other(
                "an operand is shorter than the result, or not contiguous",
            )),
        }
    }

    /// `None` while it can be neither read nor followed by a kernel on `follower`.
    fn source(&self, follower: Option<&Gpu>) -> Result<Option<Source>> {
        match &self.slot {
            Some((slot, skip)) if !slot.is_written(&(*skip..skip + self.region.bytes))? => {
                Ok(follower.and_then(|gpu| slot.followed(gpu, *skip)))
            }
            _ => Ok(Some(Source {
                address: self.region.address,
                gate: None,
            })),
        }
    }
}

struct Combining {
    stage: Stage,
    /// `None` leaves it to the CPU.
    gpu: Option<Arc<Gpu>>,
    inputs: Vec<Input>,
    how: Reduction,
    to: Region,
}

enum Stage {
    Waiting { may_follow: bool },
    OnGpu { submitted: Submitted, follows: bool },
    OnCpu { done: usize },
}

impl Work for Combining {
    fn poll(&mut self) -> Result<bool> {
        match &mut self.stage {
            &mut Stage::Waiting { may_follow } => self.start(may_follow)?,
            Stage::OnGpu { submitted, follows } => match submitted.poll()? {
                Some(Outcome::GaveUp) if *follows => {
                    self.stage = Stage::Waiting { may_follow: false }
                }
                outcome => return Ok(outcome.is_some()),
            },
            &mut Stage::OnCpu { done } => {
                let done = self.on_cpu(done)?;
                self.stage = Stage::OnCpu { done };
                return Ok(done == self.to.bytes);
            }
        }
        Ok(false)
    }
}

impl Combining {
    fn start(&mut self, may_follow: bool) -> Result<()> {
        let follower = self.gpu.as_deref().filter(|_| may_follow);
        let sources = self
            .inputs
            .iter()
            .map(|input| input.source(follower))
            .collect::<Result<Option<_>>>()?;
        let Some(sources) = sources.filter(|_| !is_being_read(&self.to.span())) else {
            return Ok(());
        };
        let job = Job {
            to: self.to.address,
            bytes: self.to.bytes,
            sources,
            reduction: Some(self.how),
            system_scope: may_be_on_host(self.to.memory),
            ..Job::default()
        };
        let follows = job.sources.iter().any(|source| source.gate.is_some());
        self.stage = match self
            .gpu
            .as_ref()
            .and_then(|gpu| gpu.submit(&job, Worth::ALaunch, || ()))
        {
            Some(submitted) => Stage::OnGpu { submitted, follows },
            None if follows => Stage::Waiting { may_follow: false },
            None => Stage::OnCpu { done: 0 },
        };
        Ok(())
    }

    /// Combines the chunk at `start`, and returns its end.
    fn on_cpu(&self, start: usize) -> Result<usize> {
        let chunk = start..self.to.bytes.min(start + CPU_CHUNK);
        let gpu = Gpu::of(self.to.memory).ok();
        let bounce = || match &gpu {
            Some(gpu) => Bounce::on_host(gpu, chunk.len()),
            None => Bounce::pageable(chunk.len()),
        };
        let total = bounce();
        copy(&self.inputs[0].region.slice(chunk.clone()), &total.region)?.wait()?;
        for input in &self.inputs[1..] {
            let part = input.region.slice(chunk.clone());
            let fetched = part.memory.on_device().then(bounce);
            if let Some(fetched) = &fetched {
                copy(&part, &fetched.region)?.wait()?;
            }
            let operand = fetched.as_ref().map_or(&part, |fetched| &fetched.region);
            // SAFETY: two written regions of host memory with this length. The first is ours alone, and
            // nobody writes an operand while it is combined.
            let (total, operand) = unsafe {
                (
                    slice::from_raw_parts_mut(total.region.address as *mut u8, chunk.len()),
                    slice::from_raw_parts(operand.address as *const u8, chunk.len()),
                )
            };
            self.how.fold(total, operand);
        }
        copy(&total.region, &self.to.slice(chunk.clone()))?.wait()?;
        Ok(chunk.end)
    }
}
