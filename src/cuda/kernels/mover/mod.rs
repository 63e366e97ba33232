//! The mover kernel. Block 0 forwards jobs from the host's ring to a copy in device memory; every other
//! block is a worker that reads them there and does its share of each.
//!
//! The kernel runs while others write its inputs, so every load from global memory is volatile.

mod copy;
mod dispatch;
mod reduce;
mod work;

use crate::cuda::Kernel;
use crate::cuda::mover::wire::{self, Field, JOB_BYTES, RING, THREADS, device};
use crate::cuda::ptx::{Ptx, Reg, Target, emit, op};

pub static MOVER: Kernel = Kernel::new("mpistage_mover", mover);

/// What every part of the kernel knows.
struct Launch {
    host: Reg,
    device: Reg,
    /// This launch's number, in 64 bits.
    number: Reg,
    linger_ns: Reg,
    lifetime_ns: Reg,
    patience_ns: Reg,
    /// Not zero if the host may cut the lingering short.
    dismissible: Reg,
    thread: Reg,
    /// The number of the next job.
    cursor: Reg,
}

fn mover(k: &mut Ptx) {
    // Leaves room for the kernels of several ranks on one card.
    k.launch_bounds(THREADS, 8);
    let [host, device, number] = [(); 3].map(|()| k.parameter());
    let previous = op!(k, "add.u64", number, 1);
    let previous_end = end_record(k, device, previous);
    let launch = Launch {
        host,
        device,
        number,
        linger_ns: k.parameter(),
        lifetime_ns: k.parameter(),
        patience_ns: k.parameter(),
        dismissible: k.parameter(),
        cursor: op!(k, "ld.volatile.global.u32", previous_end.at(0)),
        thread: op!(k, "mov.u32", "%tid.x"),
    };
    let block = op!(k, "mov.u32", "%ctaid.x");
    let dispatches = op!(k, "setp.eq.u32", block, 0);
    k.when(dispatches, |k| {
        dispatch::dispatch(k, &launch);
        emit!(k, "ret");
    });
    work::work(k, &launch, block);
}

/// The address of the record in which a launch, or any of the same parity, says where it has ended.
fn end_record(k: &mut Ptx, device: Reg, launch: Reg) -> Reg {
    let parity = op!(k, "and.b64", launch, 1);
    let record = op!(k, "mad.lo.u64", parity, 8, device);
    op!(k, "add.u64", record, device::ENDS)
}

impl Launch {
    /// What this launch's end record holds if it ends at the cursor.
    fn end_here(&self, k: &mut Ptx) -> Reg {
        let high = op!(k, "shl.b64", self.number, 32);
        let low = op!(k, "cvt.u64.u32", self.cursor);
        op!(k, "or.b64", high, low)
    }
}

/// The address of a word of a job in a ring.
fn ring_word(k: &mut Ptx, ring: Reg, job: Reg, word: Reg) -> Reg {
    let index = op!(k, "and.b32", job, RING - 1);
    let start = op!(k, "mad.wide.u32", index, JOB_BYTES, ring);
    op!(k, "mad.wide.u32", word, 8, start)
}

/// Whether a word read from a ring belongs to this job, and not to an earlier lap.
fn is_of_job(k: &mut Ptx, word: Reg, job: Reg) -> Reg {
    let lap = op!(k, "shr.u32", job, RING.ilog2());
    let lap = op!(k, "and.b32", lap, wire::LAPS - 1);
    let expected = op!(k, "add.u32", lap, 1);
    let tag = op!(k, "shr.u64", word, wire::TAG_SHIFT);
    let tag = op!(k, "cvt.u32.u64", tag);
    op!(k, "setp.eq.u32", tag, expected)
}

/// Both are barriers, and give every thread of the block the same answer.
fn all(k: &mut Ptx, predicate: Reg) -> Reg {
    op!(k, "bar.red.and.pred", 0, predicate)
}

fn any(k: &mut Ptx, predicate: Reg) -> Reg {
    op!(k, "bar.red.or.pred", 0, predicate)
}

fn barrier(k: &mut Ptx) {
    emit!(k, "bar.sync", 0);
}

fn now(k: &mut Ptx) -> Reg {
    op!(k, "mov.u64", "%globaltimer")
}

/// Also true if the clock has been set back, so that no wait outlasts its limit.
fn has_lasted(k: &mut Ptx, since: Reg, limit: Reg) -> Reg {
    let now = now(k);
    let elapsed = op!(k, "sub.u64", now, since);
    op!(k, "setp.ge.u64", elapsed, limit)
}

#[derive(Clone, Copy)]
enum Scope {
    Gpu,
    System,
}

fn fence(k: &mut Ptx, scope: Scope) {
    let opcode = match (k.target >= Target::Sm70, scope) {
        (true, Scope::Gpu) => "fence.acq_rel.gpu",
        (true, Scope::System) => "fence.acq_rel.sys",
        (false, Scope::Gpu) => "membar.gl",
        (false, Scope::System) => "membar.sys",
    };
    emit!(k, opcode);
}

/// The job that a worker is doing, held in its shared memory. The loads are volatile so that the compiler
/// does not hoist all that derives from them out of the loops, and run out of registers.
struct Current {
    shared: Reg,
    thread: Reg,
}

impl Current {
    fn word(&self, k: &mut Ptx, index: usize) -> Reg {
        op!(k, "ld.volatile.shared.u64", self.shared.at(index * 8))
    }

    /// A source's address (0), stamps (1) or their value (2).
    fn source_word(&self, k: &mut Ptx, source: Reg, index: usize) -> Reg {
        let place = op!(
            k,
            "mad.lo.u32",
            source,
            wire::word::PER_SOURCE * 8,
            self.shared
        );
        op!(
            k,
            "ld.volatile.shared.u64",
            place.at((wire::word::SOURCES + index) * 8)
        )
    }

    fn field(&self, k: &mut Ptx, field: Field) -> Reg {
        let mode = self.word(k, wire::word::MODE);
        let shifted = op!(k, "shr.u64", mode, field.shift);
        let low = op!(k, "cvt.u32.u64", shifted);
        op!(k, "and.b32", low, field.max())
    }

    fn field_is(&self, k: &mut Ptx, field: Field, value: u32) -> Reg {
        let held = self.field(k, field);
        op!(k, "setp.eq.u32", held, value)
    }

    fn flag(&self, k: &mut Ptx, field: Field) -> Reg {
        self.field_is(k, field, 1)
    }
}

/// A worker's piece of a job: 64 bits of offset in the packed bytes, and 32 of length.
#[derive(Clone, Copy)]
struct Tile {
    offset: Reg,
    bytes: Reg,
}

/// Runs `body` with `position`, a register, rising by `step` while it is below `end`.
fn stride_until(
    k: &mut Ptx,
    position: Reg,
    end: Reg,
    step: impl ToString,
    body: impl FnOnce(&mut Ptx),
) {
    k.repeat(|k, done| {
        let past = op!(k, "setp.ge.u32", position, end);
        k.jump_if(past, done);
        body(k);
        emit!(k, "add.u32", position, position, step);
    });
}

/// `base + offset`, for a 32-bit offset.
fn advance(k: &mut Ptx, base: Reg, offset: Reg) -> Reg {
    let offset = op!(k, "cvt.u64.u32", offset);
    op!(k, "add.u64", base, offset)
}

/// Emits `access(k, bytes)` for each power of two up to `widest`, to run if `log2` is its logarithm.
fn by_width(k: &mut Ptx, log2: Reg, widest: usize, mut access: impl FnMut(&mut Ptx, usize)) {
    for candidate in 0..=widest.ilog2() {
        let chosen = op!(k, "setp.eq.u32", log2, candidate);
        k.when(chosen, |k| access(k, 1 << candidate));
    }
}
