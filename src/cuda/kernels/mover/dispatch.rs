//! Block 0: the only one that reads the host's ring, and the one that decides when the launch ends.

use super::{Launch, all, any, barrier, end_record, has_lasted, is_of_job, now, ring_word};
use crate::cuda::mover::wire::{RING, THREADS, WORDS, device, host};
use crate::cuda::ptx::{Ptx, Reg, emit, op};

/// Jobs read in one trip over the bus, a word to a thread.
const FETCHED: usize = THREADS / WORDS;

pub(super) fn dispatch(k: &mut Ptx, launch: &Launch) {
    let first_job = op!(k, "mov.u32", launch.cursor);
    let started = now(k);
    let busy_at = op!(k, "mov.u64", started);
    let leads = op!(k, "setp.eq.u32", launch.thread, 0);
    let closed = op!(k, "setp.ne.u32", first_job, first_job);
    // Each warp that reads a word of the host's adds a trip over the bus to every round.
    let dismissible = op!(k, "setp.ne.u64", launch.dismissible, 0);
    let listens = op!(k, "and.pred", leads, dismissible);
    let dismissed_at = op!(k, "mov.u32", 0);
    k.repeat(|k, end| {
        let finished = op!(
            k,
            "ld.volatile.global.u32",
            launch.device.at(device::FINISHED)
        );
        let word = launch.host.at(host::DISMISSED);
        k.guarded(listens, |k| {
            emit!(k, "ld.volatile.global.u32", dismissed_at, word)
        });
        let forwarded = forward(k, launch);
        let taken = op!(k, "sub.u32", launch.cursor, first_job);

        let empty = op!(k, "setp.lt.u32", forwarded, FETCHED);
        let full = op!(k, "setp.gt.u32", taken, RING - FETCHED);
        let drained = op!(k, "or.pred", empty, full);
        let over = op!(k, "and.pred", closed, drained);
        k.jump_if(over, end);

        let busy = op!(k, "setp.ne.u32", finished, launch.cursor);
        let time = now(k);
        k.guarded(busy, |k| emit!(k, "mov.u64", busy_at, time));
        let lingered = has_lasted(k, busy_at, launch.linger_ns);
        let idle = op!(k, "not.pred", busy);
        let is_last = op!(k, "setp.eq.u32", dismissed_at, launch.cursor);
        let dismissed = op!(k, "and.pred", listens, is_last);
        let free_to_go = op!(k, "or.pred", lingered, dismissed);
        let unneeded = op!(k, "and.pred", idle, free_to_go);
        // Steady traffic must not hold up a thread that synchronises the device.
        let old = has_lasted(k, started, launch.lifetime_ns);
        let half_full = op!(k, "setp.ge.u32", taken, RING / 2);
        let worn = op!(k, "or.pred", old, half_full);
        let closing = op!(k, "or.pred", unneeded, worn);
        let closing = any(k, closing);
        k.when(closing, |k| {
            k.when(leads, |k| {
                emit!(
                    k,
                    "st.volatile.global.u64",
                    launch.host.at(host::CLOSED),
                    launch.number
                );
                // Sequentially consistent: the ring must be read after the host can see this.
                emit!(k, "membar.sys");
            });
            barrier(k);
            emit!(k, "or.pred", closed, closed, closing);
        });
    });
    k.when(leads, |k| {
        let record = end_record(k, launch.device, launch.number);
        let end = launch.end_here(k);
        emit!(k, "st.volatile.global.u64", record.at(0), end);
    });
}

/// Copies the complete jobs at the cursor to the device's ring, moves past them, and returns their count.
fn forward(k: &mut Ptx, launch: &Launch) -> Reg {
    let ahead = op!(k, "shr.u32", launch.thread, WORDS.ilog2());
    let index = op!(k, "and.b32", launch.thread, WORDS - 1);
    let job = op!(k, "add.u32", launch.cursor, ahead);
    let from = ring_word(k, launch.host, job, index);
    let word = op!(k, "ld.volatile.global.u64", from.at(0));
    let valid = is_of_job(k, word, job);
    let count = op!(k, "mov.u32", 0);
    k.repeat(|k, end| {
        let later = op!(k, "setp.gt.u32", ahead, count);
        let no_objection = op!(k, "or.pred", valid, later);
        let complete = all(k, no_objection);
        k.jump_if(complete.negated(), end);
        let mine = op!(k, "setp.eq.u32", ahead, count);
        let to = ring_word(k, launch.device, job, index);
        k.guarded(mine, |k| emit!(k, "st.volatile.global.u64", to.at(0), word));
        emit!(k, "add.u32", count, count, 1);
        let last = op!(k, "setp.eq.u32", count, FETCHED);
        k.jump_if(last, end);
    });
    emit!(k, "add.u32", launch.cursor, launch.cursor, count);
    count
}
