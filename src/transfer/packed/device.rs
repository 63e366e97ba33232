//! Moves between a layout on one GPU and a contiguous buffer.

use std::ops::ControlFlow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::cost::{Costs, Engine, Path};
use super::rectangles;
use super::{Bounce, host, table};
use crate::cuda::kernels::pack::{Arguments, LEVELS, Level, PACK, THREADS, WIDEST_WORD};
use crate::cuda::{Error, Gpu, Lane, Queue, Result, Rows};
use crate::layout::{Form, Node, Region};
use crate::report;
use crate::transfer::Transfer;

/// The most device memory that a message borrows on its way to a buffer that kernels cannot reach.
const SCRATCH_BYTES: usize = 16 << 20;
/// A warp's access to host memory is one bus transaction, which is too small with narrower words
/// unless the message is.
const NARROWEST_WORD_ON_BUS: usize = 4;
const SMALL_BYTES: usize = 32 << 10;
/// As many as a multiprocessor holds at once.
const BLOCKS_PER_MULTIPROCESSOR: usize = 8;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Pack,
    Unpack,
}

impl Direction {
    /// The destination and the source.
    pub fn order<T>(self, laid_out: T, linear: T) -> (T, T) {
        match self {
            Direction::Pack => (linear, laid_out),
            Direction::Unpack => (laid_out, linear),
        }
    }
}

pub struct Job<'a> {
    direction: Direction,
    region: &'a Region,
    linear: &'a Region,
    origin: usize,
    node: Arc<Node>,
    /// Those that suit the job and have not failed at it.
    engines: SmallVec<Engine, 3>,
}

impl<'a> Job<'a> {
    pub fn new(direction: Direction, region: &'a Region, linear: &'a Region) -> Job<'a> {
        let mut engines = SmallVec::from(&[Engine::Kernel]);
        // The driver refuses a copy that leaves its allocation.
        if region.homes().is_empty() {
            engines.push(Engine::Rectangles);
            if direction == Direction::Pack && !linear.memory.on_device() {
                engines.push(Engine::Span);
            }
        }
        let (origin, node) = region.map();
        Job {
            direction,
            region,
            linear,
            origin,
            node,
            engines,
        }
    }

    pub fn start(mut self, gpu: &Arc<Gpu>) -> Result<Transfer> {
        let mut queue = gpu.queue(match self.direction {
            Direction::Pack => Lane::Out,
            Direction::Unpack => Lane::In,
        })?;
        while !self.enqueue(&mut queue)? {
            let span = self.region.span();
            let bounce = Bounce::on_host(gpu, span.len());
            match queue.copy(bounce.region.address, span.start, span.len()) {
                Ok(()) => return self.pack_span(queue, bounce),
                Err(error) => self.give_up(Engine::Span, error, gpu)?,
            }
        }
        Ok(queue.finish()?.into())
    }

    /// False if the span is cheapest, which needs the CPU afterwards.
    pub fn enqueue(&mut self, queue: &mut Queue) -> Result<bool> {
        loop {
            let engine = self.cheapest(queue.gpu());
            let outcome = match engine {
                Engine::Span => return Ok(false),
                Engine::Kernel => self.launch(queue),
                Engine::Rectangles => self.copy_rectangles(queue),
                Engine::Runs => return self.copy_runs(queue).map(|()| true),
            };
            // Steps that were queued before a failure do no harm: the next engine repeats them.
            match outcome {
                Ok(()) => return Ok(true),
                Err(error) => self.give_up(engine, error, queue.gpu())?,
            }
        }
    }

    fn path(&self) -> Path {
        match self.direction {
            _ if self.linear.memory.on_device() => Path::OnDevice,
            Direction::Pack => Path::ToHost,
            Direction::Unpack => Path::FromHost,
        }
    }

    fn cheapest(&self, gpu: &Gpu) -> Engine {
        let costs = Costs {
            node: &self.node,
            bytes: self.region.bytes,
            path: self.path(),
            time_sliced: gpu.time_sliced(),
        };
        costs.cheapest(&self.engines)
    }

    fn give_up(&mut self, engine: Engine, error: Error, gpu: &Gpu) -> Result<()> {
        if !gpu.is_live() {
            return Err(error);
        }
        self.engines.retain(|other| *other != engine);
        let cause = match engine {
            Engine::Kernel => "no pack kernel",
            _ => "no strided copy",
        };
        report::fallback(
            cause,
            format_args!(
                "{error}; moving derived datatypes in a slower way. \
                 If that matters, pack them in the application."
            ),
        );
        Ok(())
    }

    fn pack_span(&self, queue: Queue, bounce: Bounce) -> Result<Transfer> {
        let shift = bounce.region.address.wrapping_sub(self.region.span().start);
        let image = Region {
            address: self.region.address.wrapping_add(shift),
            memory: bounce.region.memory,
            ..self.region.clone()
        };
        let to = self.linear.clone();
        Ok(Transfer::from(queue.finish()?).then(move || {
            host::copy(&image, &to);
            drop(bounce);
            Ok(Transfer::done())
        }))
    }

    fn launch(&self, queue: &mut Queue) -> Result<()> {
        let gpu = queue.gpu().clone();
        let function = gpu.function(&PACK)?;
        let (levels, below) = strided_levels(&self.node);
        let mut table = 0;
        if !below.is_run() {
            let buffer = table::on_device(&gpu, below)?;
            table = buffer.address();
            queue.keep(buffer);
        }
        let bytes = self.region.bytes;
        let word_with = |linear: usize| {
            1 << (self.origin | self.node.bits | bytes | linear | WIDEST_WORD).trailing_zeros()
        };
        let launch = |queue: &mut Queue, linear: usize, start: usize, end: usize| {
            let arguments = Arguments {
                origin: self.origin,
                linear,
                start,
                end,
                word: word_with(linear),
                unpack: self.direction == Direction::Unpack,
                table,
                levels,
            };
            let most = gpu.multiprocessors() as usize * BLOCKS_PER_MULTIPROCESSOR;
            let blocks = (end - start).div_ceil(arguments.word * THREADS).min(most);
            queue.launch(function, blocks as u32, THREADS as u32, &arguments.words())
        };

        let Region {
            address, memory, ..
        } = *self.linear;
        let suits_bus = word_with(address) >= NARROWEST_WORD_ON_BUS || bytes <= SMALL_BYTES;
        if gpu.reaches(memory) && (memory.on_device() || suits_bus) {
            return launch(queue, address, 0, bytes);
        }
        let buffer = gpu.scratch(bytes.min(SCRATCH_BYTES))?;
        let scratch = buffer.address();
        queue.keep(buffer);
        for start in (0..bytes).step_by(SCRATCH_BYTES) {
            let end = bytes.min(start + SCRATCH_BYTES);
            if self.direction == Direction::Unpack {
                queue.copy(scratch, address + start, end - start)?;
            }
            launch(queue, scratch, start, end)?;
            if self.direction == Direction::Pack {
                queue.copy(address + start, scratch, end - start)?;
            }
        }
        Ok(())
    }

    fn copy_rectangles(&self, queue: &mut Queue) -> Result<()> {
        let outcome = rectangles::cover(self.origin, &self.node, self.region.bytes, &mut |part| {
            let laid_out = Rows {
                address: part.address,
                pitch: part.pitch,
            };
            let linear = Rows {
                address: self.linear.address + part.packed,
                pitch: part.packed_pitch,
            };
            let (to, from) = self.direction.order(laid_out, linear);
            let copied = match part.rows {
                1 => queue.copy(to.address, from.address, part.width),
                rows => queue.copy_2d(to, from, part.width, rows),
            };
            copied.map_or_else(ControlFlow::Break, ControlFlow::Continue)
        });
        outcome.break_value().map_or(Ok(()), Err)
    }

    fn copy_runs(&self, queue: &mut Queue) -> Result<()> {
        let (mut outcome, mut linear) = (Ok(()), self.linear.address);
        self.region.walk_homes(|address, bytes, _| {
            let (to, from) = self.direction.order(address, linear);
            if outcome.is_ok() {
                outcome = queue.copy(to, from, bytes);
            }
            linear += bytes;
        });
        outcome
    }
}

/// The outer repeats that fit the kernel's parameters, and the node below them.
fn strided_levels(mut node: &Arc<Node>) -> ([Level; LEVELS], &Arc<Node>) {
    let mut levels = [Level::default(); LEVELS];
    for level in &mut levels {
        if let Form::Repeat { stride, body, .. } = &node.form {
            *level = Level {
                size: body.size,
                stride: *stride,
            };
            node = body;
        }
    }
    (levels, node)
}
