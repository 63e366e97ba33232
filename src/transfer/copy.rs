//! A copy between any two regions of this process.

use std::ptr;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Transfer, packed};
use crate::cuda::{
    Error, Gaps, Gpu, Job, Kind, Lane, Memory, Queue, Result, Rows, Source, Submitted, Worth,
    tuning,
};
use crate::layout::Region;
use crate::report;

const DETOUR_CHUNK: usize = 4 << 20;

/// Either region may have a layout. Their `bytes` must be equal.
pub fn copy(from: &Region, to: &Region) -> Result<Transfer> {
    if from.bytes != to.bytes {
        return Err(Error::Other("the two sides of a copy differ in size"));
    }
    if to.bytes == 0 {
        return Ok(Transfer::done());
    }
    from.memory.ensure_allocated()?;
    to.memory.ensure_allocated()?;
    let on_device = [to, from]
        .into_iter()
        .find(|region| region.memory.on_device());
    let gpu = on_device.map(|region| Gpu::of(region.memory)).transpose()?;
    // Within a time-sliced card, the copy engines need a context switch too.
    let within_card = from.memory.on_device() && to.memory.on_device();
    if let Some(gpu) = gpu.as_ref().filter(|gpu| within_card || !gpu.time_sliced())
        && let Some((job, worth)) = plan(gpu, from, to)
        && let Some(submitted) = gpu.submit(&job, worth, || ())
    {
        return Ok(submitted.into());
    }
    if from.layout.is_some() || to.layout.is_some() {
        return packed::copy(from, to);
    }
    let Some(gpu) = gpu else {
        copy_on_host(from.address, to.address, to.bytes);
        return Ok(Transfer::done());
    };
    if !has_copy_engine(from.memory, to.memory) {
        return detour(from, to);
    }
    by_copy_engine(&gpu, from, to).or_else(|error| {
        let transfer = detour(from, to)?;
        report::fallback(
            "copy refused",
            format_args!("{error}; copying through pageable memory instead."),
        );
        Ok(transfer)
    })
}

/// The copy as a job for the mover, where that can do it well.
pub(super) fn plan(gpu: &Gpu, from: &Region, to: &Region) -> Option<(Job, Worth)> {
    if !gpu.reaches(from.memory) || !gpu.reaches(to.memory) {
        return None;
    }
    let mut job = Job {
        to: to.address,
        bytes: to.bytes,
        sources: SmallVec::from([Source {
            address: from.address,
            gate: None,
        }]),
        system_scope: may_be_on_host(to.memory),
        ..Job::default()
    };
    let laid_out = match (&from.layout, &to.layout) {
        (None, None) => None,
        (Some(_), None) => Some((from, &mut job.sources[0].address, false)),
        (None, Some(_)) => Some((to, &mut job.to, true)),
        (Some(_), Some(_)) => return None,
    };
    if let Some((region, address, in_destination)) = laid_out {
        let strided = region.strided()?;
        *address = strided.address;
        job.gaps = Some(Gaps {
            block: strided.block,
            gap: strided.stride as usize - strided.block,
            in_destination,
        });
        return Some((job, Worth::ALaunch));
    }
    if from.memory.on_device() && to.memory.on_device() {
        (job.unit() >= 4 || job.bytes <= tuning().kernel_unaligned_bytes)
            .then_some((job, Worth::ALaunch))
    } else {
        (job.bytes <= tuning().kernel_bus_bytes / 16 * job.unit())
            .then_some((job, Worth::ASharedLaunch))
    }
}

pub(super) fn may_be_on_host(memory: Memory) -> bool {
    !memory.on_device() || memory.kind == Kind::Managed
}

impl From<Submitted> for Transfer {
    fn from(mut submitted: Submitted) -> Transfer {
        Transfer::new(move || Ok(submitted.poll()?.is_some()))
    }
}

pub(super) fn copy_on_host(from: usize, to: usize, bytes: usize) {
    // SAFETY: the addresses are of regions in host memory, which their makers vouch for.
    unsafe { ptr::copy(from as *const u8, to as *mut u8, bytes) };
}

/// For a piece of a large message, past the cache. It is visible to others on return.
pub(super) fn stream_on_host(from: usize, to: usize, bytes: usize) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{
            _MM_HINT_T1, _mm_loadu_si128, _mm_prefetch, _mm_sfence, _mm_stream_si128,
        };
        const LINE: usize = 64;
        const PAGE: usize = 4096;
        // The CPU prefetches within a page. Four at once take 100 MB in 9.7 ms, and one in 12.0.
        const RUN: usize = 4 * PAGE;
        let head = (to.wrapping_neg() % LINE).min(bytes);
        let whole = |unit| head + (bytes - head) / unit * unit;
        // SAFETY: as in `copy_on_host`. The stores are aligned, and a prefetch may name any address.
        let copy_line = |line: usize| unsafe {
            _mm_prefetch::<_MM_HINT_T1>((from + line + RUN) as _);
            for at in [0, 16, 32, 48].map(|offset| line + offset) {
                _mm_stream_si128((to + at) as _, _mm_loadu_si128((from + at) as _));
            }
        };
        copy_on_host(from, to, head);
        for run in (head..whole(RUN)).step_by(RUN) {
            for line in (run..run + PAGE).step_by(LINE) {
                (0..RUN / PAGE).for_each(|page| copy_line(line + page * PAGE));
            }
        }
        (whole(RUN)..whole(LINE)).step_by(LINE).for_each(copy_line);
        // SAFETY: every x86-64 has it. It comes before any other access to the lines.
        unsafe { _mm_sfence() };
        copy_on_host(from + whole(LINE), to + whole(LINE), bytes - whole(LINE));
    }
    #[cfg(not(target_arch = "x86_64"))]
    copy_on_host(from, to, bytes);
}

/// Pool and VMM memory is mapped only for the GPUs that its owner has named.
pub(super) fn has_copy_engine(from: Memory, to: Memory) -> bool {
    let private = |memory: Memory| matches!(memory.kind, Kind::Pool | Kind::Vmm);
    let apart = from
        .device()
        .zip(to.device())
        .is_some_and(|(from, to)| from != to);
    !(apart && (private(from) || private(to)))
}

fn by_copy_engine(gpu: &Arc<Gpu>, from: &Region, to: &Region) -> Result<Transfer> {
    let mut queue = gpu.queue(if to.memory.on_device() {
        Lane::In
    } else {
        Lane::Out
    })?;
    let switches_up_to = match from.memory.kind {
        Kind::Host => tuning().two_row_pageable_bytes,
        _ => tuning().two_row_bytes,
    };
    let would_switch =
        !from.memory.on_device() && gpu.time_sliced() && (2..=switches_up_to).contains(&to.bytes);
    if !(would_switch && in_two_rows(&mut queue, from, to).is_ok()) {
        queue.copy(to.address, from.address, to.bytes)?;
    }
    Ok(queue.finish()?.into())
}

/// A small copy to the device makes a time-sliced card switch contexts, unless it is a 2D copy from pinned
/// memory. An odd size takes a second one, for the last two bytes.
fn in_two_rows(queue: &mut Queue, from: &Region, to: &Region) -> Result<()> {
    let mut source = from.address;
    if from.memory != Memory::PINNED {
        let buffer = queue.gpu().pinned(to.bytes)?;
        source = buffer.address();
        copy_on_host(from.address, source, to.bytes);
        queue.keep(buffer);
    }
    let tail = (to.bytes % 2 == 1).then_some((to.bytes - 2, 1));
    for (start, width) in [(0, to.bytes / 2)].into_iter().chain(tail) {
        let rows = |base: usize| Rows {
            address: base + start,
            pitch: width,
        };
        queue.copy_2d(rows(to.address), rows(source), width, 2)?;
    }
    Ok(())
}

/// Through memory that the driver has never seen. It takes that with any GPU's, whereas it refuses, for
/// one, a host buffer of which only a part is registered.
fn detour(from: &Region, to: &Region) -> Result<Transfer> {
    let mut chunk = vec![0u8; to.bytes.min(DETOUR_CHUNK)];
    let between = chunk.as_mut_ptr() as usize;
    let leg = |memory: Memory, from: usize, to: usize, bytes: usize| {
        if !memory.on_device() {
            copy_on_host(from, to, bytes);
            return Ok(());
        }
        let mut queue = Gpu::of(memory)?.queue(Lane::Out)?;
        queue.copy(to, from, bytes)?;
        queue.finish()?.wait()
    };
    for start in (0..to.bytes).step_by(DETOUR_CHUNK) {
        let bytes = DETOUR_CHUNK.min(to.bytes - start);
        leg(from.memory, from.address + start, between, bytes)?;
        leg(to.memory, between, to.address + start, bytes)?;
    }
    Ok(Transfer::done())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streaming_copies_its_bytes_and_no_others() {
        let mut random = fastrand::Rng::with_seed(1);
        let source = Vec::from_iter((0..70_000).map(|_| random.u8(1..)));
        for _ in 0..500 {
            let (from, to) = (random.usize(..200), random.usize(..200));
            let bytes = random.usize(..=1 << 16) >> random.u32(..12);
            let mut copied = vec![0; source.len()];
            let mut expected = copied.clone();
            expected[to..][..bytes].copy_from_slice(&source[from..][..bytes]);
            stream_on_host(
                source.as_ptr() as usize + from,
                copied.as_mut_ptr() as usize + to,
                bytes,
            );
            assert!(copied == expected, "{bytes} bytes from {from} to {to}");
        }
    }
}
