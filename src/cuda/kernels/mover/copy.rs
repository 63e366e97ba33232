//! Copying one tile. Each thread issues all the loads of a round before its first store.

use super::{Current, Tile, advance, by_width, stride_until};
use crate::cuda::mover::wire::{THREADS, UNROLL, VECTOR, WIDE_UNROLL, mode, word};
use crate::cuda::ptx::{Ptx, Reg, emit, op, vector};

pub(super) fn copy(k: &mut Ptx, job: &Current, tile: Tile) {
    let [from, to] = [word::SOURCES, word::TO].map(|index| {
        let start = job.word(k, index);
        op!(k, "add.u64", start, tile.offset)
    });
    let unit_log2 = job.field(k, mode::UNIT_LOG2);
    let unit_mask = op!(k, "shl.b32", -1, unit_log2);
    let whole = op!(k, "and.b32", tile.bytes, unit_mask);

    let gap = job.word(k, word::GAP);
    let contiguous = op!(k, "setp.eq.u64", gap, 0);
    let aligned = op!(k, "setp.eq.u32", unit_log2, VECTOR.ilog2());
    let wide = op!(k, "and.pred", contiguous, aligned);
    k.when(wide, |k| vectors(k, job, from, to, whole));
    let narrow = op!(k, "not.pred", wide);
    k.when(narrow, |k| units(k, job, tile, from, to, whole));

    // Only a contiguous job ends inside a unit.
    let position = op!(k, "add.u32", whole, job.thread);
    let in_tail = op!(k, "setp.lt.u32", position, tile.bytes);
    k.when(in_tail, |k| {
        let [from, to] = [from, to].map(|start| advance(k, start, position));
        let byte = op!(k, "ld.volatile.global.u8", from.at(0));
        emit!(k, "st.global.u8", to.at(0), byte);
    });
}

fn vectors(k: &mut Ptx, job: &Current, from: Reg, to: Reg, bytes: Reg) {
    const ROW: usize = THREADS * VECTOR;
    let position = op!(k, "mul.lo.u32", job.thread, VECTOR);
    stride_until(k, position, bytes, WIDE_UNROLL * ROW, |k| {
        let [from, to] = [from, to].map(|start| advance(k, start, position));
        let left = op!(k, "sub.u32", bytes, position);
        let rows: [_; WIDE_UNROLL] = std::array::from_fn(|row| {
            let inside = op!(k, "setp.gt.u32", left, row * ROW);
            let value = room_for(k, VECTOR);
            k.guarded(inside, |k| {
                emit!(k, "ld.volatile.global.v2.u64", value, from.at(row * ROW))
            });
            (inside, value)
        });
        for (row, (inside, value)) in rows.iter().enumerate() {
            k.guarded(inside, |k| {
                emit!(k, "st.global.v2.u64", to.at(row * ROW), value)
            });
        }
    });
}

/// Units of any width, with a gap after each block on one side.
fn units(k: &mut Ptx, job: &Current, tile: Tile, from: Reg, to: Reg, bytes: Reg) {
    let unit_log2 = job.field(k, mode::UNIT_LOG2);
    let count = op!(k, "shr.u32", bytes, unit_log2);
    let before = op!(k, "shr.u64", tile.offset, unit_log2);
    let before = op!(k, "cvt.u32.u64", before);
    let block = job.word(k, word::BLOCK);
    let block = op!(k, "cvt.u32.u64", block);
    let gap = job.word(k, word::GAP);
    let scatters = job.flag(k, mode::SCATTER);
    let index = op!(k, "mov.u32", job.thread);
    stride_until(k, index, count, UNROLL * THREADS, |k| {
        let rows: [_; UNROLL] = std::array::from_fn(|row| {
            let index = op!(k, "add.u32", index, row * THREADS);
            let inside = op!(k, "setp.lt.u32", index, count);
            let in_job = op!(k, "add.u32", before, index);
            let blocks = op!(k, "div.u32", in_job, block);
            let blocks = op!(k, "cvt.u64.u32", blocks);
            let position = op!(k, "shl.b32", index, unit_log2);
            let [from, to] = [from, to].map(|start| advance(k, start, position));
            k.guarded(scatters.negated(), |k| {
                emit!(k, "mad.lo.u64", from, blocks, gap, from)
            });
            k.guarded(scatters, |k| emit!(k, "mad.lo.u64", to, blocks, gap, to));
            (inside, from, to)
        });
        by_width(k, unit_log2, VECTOR, |k, width| {
            let suffix = if width == VECTOR {
                "v2.u64".into()
            } else {
                format!("u{}", width * 8)
            };
            let values = rows.map(|(inside, from, _)| {
                let value = room_for(k, width);
                k.guarded(inside, |k| {
                    emit!(k, format!("ld.volatile.global.{suffix}"), value, from.at(0))
                });
                value
            });
            for ((inside, _, to), value) in rows.iter().zip(values) {
                k.guarded(inside, |k| {
                    emit!(k, format!("st.global.{suffix}"), to.at(0), value)
                });
            }
        });
    });
}

/// Registers for a guarded load. Unless they are set first, the compiler keeps them for the whole kernel.
fn room_for(k: &mut Ptx, bytes: usize) -> String {
    match bytes {
        VECTOR => vector(&[op!(k, "mov.u64", 0), op!(k, "mov.u64", 0)]),
        8 => op!(k, "mov.u64", 0).to_string(),
        _ => op!(k, "mov.u32", 0).to_string(),
    }
}
