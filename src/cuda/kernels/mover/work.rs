//! A worker block: takes each job in turn, and does the tiles that fall to it.

use super::{
    Current, Launch, Scope, Tile, advance, all, any, barrier, copy, end_record, fence, has_lasted,
    is_of_job, now, reduce, ring_word, stride_until,
};
use crate::cuda::Segment;
use crate::cuda::mover::wire::{
    self, JOB_BYTES, MAX_SOURCES, RING, THREADS, WORDS, device, host, mode, word,
};
use crate::cuda::ptx::{Label, Ptx, Reg, Target, emit, op};

const GRAIN: usize = Segment::GRAIN;
const CACHE_LINE: usize = 128;
/// A thread watches one grain of one source, which bounds the size of a tile.
const WATCHERS_PER_SOURCE: usize = THREADS / MAX_SOURCES;
/// Counts a worker that gave up, in a job's arrivals.
const ARRIVAL_GIVING_UP: u32 = 1 << 16;

pub(super) fn work(k: &mut Ptx, launch: &Launch, block: Reg) {
    let shared = k.shared(JOB_BYTES);
    let blocks = op!(k, "mov.u32", "%nctaid.x");
    let workers = op!(k, "sub.u32", blocks, 1);
    k.repeat(|k, exit| {
        let job = fetch(k, launch, shared, exit);
        // (block - 1 - first) mod workers
        let first = job.field(k, mode::FIRST_WORKER);
        let turn = op!(k, "sub.u32", block, first);
        emit!(k, "sub.u32", turn, turn, 1);
        let wrapped = op!(k, "setp.lt.s32", turn, 0);
        k.guarded(wrapped, |k| emit!(k, "add.u32", turn, turn, workers));
        let occupied = job.field(k, mode::WORKERS);
        let takes_part = op!(k, "setp.lt.u32", turn, occupied);
        k.when(takes_part, |k| {
            let arrival = tiles(k, launch, &job, turn);
            barrier(k);
            let leads = op!(k, "setp.eq.u32", launch.thread, 0);
            k.when(leads, |k| arrive(k, launch, &job, arrival));
        });
        emit!(k, "add.u32", launch.cursor, launch.cursor, 1);
    });
}

/// Waits for the job at the cursor, or leaves for `exit` if the launch ends there.
fn fetch(k: &mut Ptx, launch: &Launch, shared: Reg, exit: Label) -> Current {
    let reads_job = op!(k, "setp.lt.u32", launch.thread, WORDS);
    let reads_end = op!(k, "setp.eq.u32", launch.thread, WORDS);
    let reads = op!(k, "or.pred", reads_job, reads_end);
    let elsewhere = op!(k, "not.pred", reads_job);
    let in_ring = ring_word(k, launch.device, launch.cursor, launch.thread);
    let record = end_record(k, launch.device, launch.number);
    let place = op!(k, "selp.b64", in_ring, record, reads_job);
    let end = launch.end_here(k);
    let word = op!(k, "mov.u64", 0);
    k.repeat(|k, fetched| {
        k.guarded(reads, |k| {
            emit!(k, "ld.volatile.global.u64", word, place.at(0))
        });
        let valid = is_of_job(k, word, launch.cursor);
        let no_objection = op!(k, "or.pred", valid, elsewhere);
        let complete = all(k, no_objection);
        k.jump_if(complete, fetched);
        let is_end = op!(k, "setp.eq.u64", word, end);
        let ended = op!(k, "and.pred", is_end, reads_end);
        let ended = any(k, ended);
        k.jump_if(ended, exit);
    });
    let value = op!(k, "and.b64", word, wire::VALUE_MASK);
    let copy = op!(k, "mad.lo.u32", launch.thread, 8, shared);
    k.guarded(reads_job, |k| emit!(k, "st.shared.u64", copy.at(0), value));
    barrier(k);
    Current {
        shared,
        thread: launch.thread,
    }
}

/// Returns what this worker adds to the job's arrivals.
fn tiles(k: &mut Ptx, launch: &Launch, job: &Current, turn: Reg) -> Reg {
    let arrival = op!(k, "mov.u32", 1);
    let tile_log2 = job.field(k, mode::TILE_LOG2);
    let tile_bytes = op!(k, "shl.b32", 1, tile_log2);
    let offset = op!(k, "mul.wide.u32", turn, tile_bytes);
    k.repeat(|k, end| {
        let total = job.word(k, word::BYTES);
        let past = op!(k, "setp.ge.u64", offset, total);
        k.jump_if(past, end);
        let left = op!(k, "sub.u64", total, offset);
        let whole = op!(k, "cvt.u64.u32", tile_bytes);
        let bytes = op!(k, "min.u64", left, whole);
        let tile = Tile {
            offset,
            bytes: op!(k, "cvt.u32.u64", bytes),
        };

        let next = k.label();
        let gated = job.flag(k, mode::GATED);
        k.when(gated, |k| {
            await_stamps(k, launch, job, tile, next, |k| {
                emit!(k, "mov.u32", arrival, ARRIVAL_GIVING_UP + 1);
                k.jump(end);
            });
        });
        let copies = job.field_is(k, mode::SOURCES, 1);
        k.when(copies, |k| copy::copy(k, job, tile));
        let reduces = op!(k, "not.pred", copies);
        k.when(reduces, |k| reduce::reduce(k, job, tile));
        stamp(k, job, tile);
        if k.target >= Target::Sm80 {
            discard(k, job, tile);
        }
        k.place(next);
        let occupied = job.field(k, mode::WORKERS);
        emit!(k, "mad.wide.u32", offset, occupied, tile_bytes, offset);
    });
    arrival
}

/// Goes on once every source has written the tile, or to `skip` if an earlier try has done the tile.
fn await_stamps(
    k: &mut Ptx,
    launch: &Launch,
    job: &Current,
    tile: Tile,
    skip: Label,
    give_up: impl FnOnce(&mut Ptx),
) {
    let source = op!(k, "shr.u32", job.thread, WATCHERS_PER_SOURCE.ilog2());
    let watcher = op!(k, "and.b32", job.thread, WATCHERS_PER_SOURCE - 1);
    let [address, stamps, expected] = [0, 1, 2].map(|index| job.source_word(k, source, index));
    // Tiles are whole grains, but a source may start inside one.
    let skew = op!(k, "cvt.u32.u64", address);
    emit!(k, "and.b32", skew, skew, GRAIN - 1);
    let reach = op!(k, "add.u32", skew, tile.bytes);
    let grain_start = op!(k, "mul.lo.u32", watcher, GRAIN);
    let in_tile = op!(k, "setp.lt.u32", grain_start, reach);
    let has_stamps = op!(k, "setp.ne.u64", stamps, 0);
    let watches = op!(k, "and.pred", in_tile, has_stamps);
    let place = stamp_address(k, stamps, tile, watcher);
    let seen = op!(k, "mov.u64", expected);
    let resumes = job.flag(k, mode::RESUME);
    let started = now(k);
    k.repeat(|k, ready| {
        let load = if k.target >= Target::Sm70 {
            "ld.acquire.sys.global.u64"
        } else {
            "ld.volatile.global.u64"
        };
        k.guarded(watches, |k| emit!(k, load, seen, place.at(0)));
        k.when(resumes, |k| {
            let consumed = op!(k, "or.b64", expected, wire::CONSUMED);
            let is_consumed = op!(k, "setp.eq.u64", seen, consumed);
            let done = any(k, is_consumed);
            k.jump_if(done, skip);
            k.jump(ready);
        });
        let written = op!(k, "setp.eq.u64", seen, expected);
        let written = all(k, written);
        k.jump_if(written, ready);
        let late = has_lasted(k, started, launch.patience_ns);
        let late = any(k, late);
        k.when(late, give_up);
    });
    if k.target < Target::Sm70 {
        fence(k, Scope::Gpu);
    }
}

fn stamp_address(k: &mut Ptx, stamps: Reg, tile: Tile, grain_of_tile: Reg) -> Reg {
    let before = op!(k, "shr.u64", tile.offset, (GRAIN / 8).ilog2());
    let first = op!(k, "add.u64", stamps, before);
    op!(k, "mad.wide.u32", grain_of_tile, 8, first)
}

/// Runs `body`, with the stamp's address, in one thread for each grain of the tile.
fn for_grains(
    k: &mut Ptx,
    job: &Current,
    stamps: Reg,
    tile: Tile,
    body: impl FnOnce(&mut Ptx, Reg),
) {
    let grain_start = op!(k, "mul.lo.u32", job.thread, GRAIN);
    let in_tile = op!(k, "setp.lt.u32", grain_start, tile.bytes);
    k.when(in_tile, |k| {
        let place = stamp_address(k, stamps, tile, job.thread);
        body(k, place);
    });
}

/// Makes the block's writes, which a barrier has gathered, visible to those who read the destination.
fn release(k: &mut Ptx, job: &Current) {
    let system = job.flag(k, mode::SYSTEM);
    k.guarded(system, |k| fence(k, Scope::System));
    k.guarded(system.negated(), |k| fence(k, Scope::Gpu));
}

fn stamp(k: &mut Ptx, job: &Current, tile: Tile) {
    let stamps = job.word(k, word::STAMPS);
    let wanted = op!(k, "setp.ne.u64", stamps, 0);
    k.when(wanted, |k| {
        barrier(k);
        for_grains(k, job, stamps, tile, |k, place| {
            let value = job.word(k, word::STAMP);
            release(k, job);
            emit!(k, "st.volatile.global.u64", place.at(0), value);
        });
    });
}

/// A slot that is read while still in the cache, and then discarded, never reaches the card's memory.
fn discard(k: &mut Ptx, job: &Current, tile: Tile) {
    let wanted = job.flag(k, mode::DISCARD);
    k.when(wanted, |k| {
        barrier(k);
        let [address, stamps, value] = [0, 1, 2].map(|index| job.word(k, word::SOURCES + index));
        let start = op!(k, "add.u64", address, tile.offset);
        let position = op!(k, "mul.lo.u32", job.thread, CACHE_LINE);
        let whole_lines = op!(k, "and.b32", tile.bytes, -(CACHE_LINE as i32));
        stride_until(k, position, whole_lines, THREADS * CACHE_LINE, |k| {
            let line = advance(k, start, position);
            emit!(k, "discard.global.L2", line.at(0), CACHE_LINE);
        });
        for_grains(k, job, stamps, tile, |k, place| {
            let consumed = op!(k, "or.b64", value, wire::CONSUMED);
            emit!(k, "st.volatile.global.u64", place.at(0), consumed);
        });
    });
}

/// One thread counts its block in, and the last block's tells the host.
fn arrive(k: &mut Ptx, launch: &Launch, job: &Current, arrival: Reg) {
    release(k, job);
    let index = op!(k, "and.b32", launch.cursor, RING - 1);
    let occupied = job.field(k, mode::WORKERS);
    let counter = op!(k, "mad.wide.u32", index, 4, launch.device);
    let in_company = op!(k, "setp.gt.u32", occupied, 1);
    k.when(in_company, |k| {
        let before = op!(
            k,
            "atom.global.add.u32",
            counter.at(device::ARRIVALS),
            arrival
        );
        emit!(k, "add.u32", arrival, arrival, before);
    });
    let arrived = op!(k, "and.b32", arrival, ARRIVAL_GIVING_UP - 1);
    let last = op!(k, "setp.eq.u32", arrived, occupied);
    k.when(last, |k| {
        k.guarded(in_company, |k| fence(k, Scope::Gpu));
        let notify = job.word(k, word::NOTIFY);
        let notifies = op!(k, "setp.ne.u64", notify, 0);
        k.when(notifies, |k| {
            // The reader that this wakes may be on another GPU.
            let system = job.flag(k, mode::SYSTEM);
            k.guarded(system.negated(), |k| fence(k, Scope::System));
            let bytes = job.word(k, word::BYTES);
            emit!(k, "st.volatile.global.u64", notify.at(0), bytes);
        });
        let gave_up = op!(k, "setp.ge.u32", arrival, ARRIVAL_GIVING_UP);
        let bits = op!(
            k,
            "selp.b64",
            wire::ENDED | wire::GAVE_UP,
            wire::ENDED,
            gave_up
        );
        let result = op!(
            k,
            "mad.wide.u32",
            launch.cursor,
            1 << wire::RESULT_SHIFT,
            bits
        );
        let place = op!(k, "mad.wide.u32", index, 8, launch.host);
        emit!(k, "st.volatile.global.u64", place.at(host::RESULTS), result);
        let zero = op!(k, "mov.u32", 0);
        emit!(
            k,
            "st.volatile.global.u32",
            counter.at(device::ARRIVALS),
            zero
        );
        op!(
            k,
            "atom.global.add.u32",
            launch.device.at(device::FINISHED),
            1
        );
    });
}
