//! Reducing one tile, source by source, to the bits that `Reduction::fold` gives.

use super::{Current, Tile, advance, by_width, stride_until};
use crate::cuda::mover::wire::{THREADS, UNROLL, VECTOR, mode, word};
use crate::cuda::ptx::{Class, Ptx, Reg, emit, op, vector};
use crate::cuda::{Element, Op, Reduction};

/// The reductions that get 16-byte loads. Each one lengthens the compilation.
const COMMON: [(Op, Element); 8] = [
    (Op::Sum, Element::F64),
    (Op::Sum, Element::F32),
    (Op::Sum, Element::U64),
    (Op::Sum, Element::U32),
    (Op::Max, Element::F64),
    (Op::Max, Element::F32),
    (Op::Min, Element::F64),
    (Op::Min, Element::F32),
];

pub(super) fn reduce(k: &mut Ptx, job: &Current, tile: Tile) {
    let mode = job.word(k, word::MODE);
    let [first, others @ ..] = COMMON.map(|(op, element)| is_chosen(k, mode, op, Some(element)));
    let common = others
        .into_iter()
        .fold(first, |a, b| op!(k, "or.pred", a, b));
    let aligned = job.field_is(k, mode::UNIT_LOG2, VECTOR.ilog2());
    let wide = op!(k, "and.pred", common, aligned);
    let whole = op!(k, "and.b32", tile.bytes, -(VECTOR as i32));
    let in_vectors = op!(k, "selp.b32", whole, 0, wide);
    vectors(k, job, tile, in_vectors);
    elements(k, job, tile, in_vectors);
}

/// `None` stands for integers of any width.
fn is_chosen(k: &mut Ptx, mode: Reg, op: Op, element: Option<Element>) -> Reg {
    let mut mask = mode::OP.holding(mode::OP.max()) | mode::FLOAT.holding(true);
    let mut wanted = mode::OP.holding(op as u8);
    if let Some(element) = element {
        mask |= mode::ELEMENT_LOG2.holding(mode::ELEMENT_LOG2.max());
        wanted |= mode::ELEMENT_LOG2.holding(element.bytes().ilog2())
            | mode::FLOAT.holding(element.is_float());
    }
    let held = op!(k, "and.b64", mode, mask);
    op!(k, "setp.eq.u64", held, wanted)
}

/// The address of `position` in the tile, given the job's address for its first byte.
fn locate(k: &mut Ptx, start: Reg, tile: Tile, position: Reg) -> Reg {
    let start = op!(k, "add.u64", start, tile.offset);
    advance(k, start, position)
}

/// Loads each source at `position` into `operands`, and has `combine` fold all but the first into `totals`.
fn fold_sources(
    k: &mut Ptx,
    job: &Current,
    (tile, position): (Tile, Reg),
    (totals, operands): (&[Reg], &[Reg]),
    load: impl Fn(&mut Ptx, &[Reg], Reg),
    combine: impl FnOnce(&mut Ptx),
) {
    let first = job.word(k, word::SOURCES);
    let first = locate(k, first, tile, position);
    load(k, totals, first);
    let source = op!(k, "mov.u32", 1);
    let sources = job.field(k, mode::SOURCES);
    stride_until(k, source, sources, 1, |k| {
        let start = job.source_word(k, source, 0);
        let from = locate(k, start, tile, position);
        load(k, operands, from);
        combine(k);
    });
}

fn vectors(k: &mut Ptx, job: &Current, tile: Tile, bytes: Reg) {
    const ROW: usize = THREADS * VECTOR;
    let position = op!(k, "mul.lo.u32", job.thread, VECTOR);
    stride_until(k, position, bytes, UNROLL * ROW, |k| {
        let left = op!(k, "sub.u32", bytes, position);
        let inside: [_; UNROLL] = std::array::from_fn(|row| op!(k, "setp.gt.u32", left, row * ROW));
        let [totals, operands] = [(); 2].map(|()| [(); UNROLL * 2].map(|()| op!(k, "mov.u64", 0)));
        let load = |k: &mut Ptx, words: &[Reg], from: Reg| {
            for (row, pair) in words.chunks(2).enumerate() {
                k.guarded(inside[row], |k| {
                    emit!(
                        k,
                        "ld.volatile.global.v2.u64",
                        vector(pair),
                        from.at(row * ROW)
                    )
                });
            }
        };
        fold_sources(k, job, (tile, position), (&totals, &operands), load, |k| {
            let mode = job.word(k, word::MODE);
            for (op, element) in COMMON {
                let chosen = is_chosen(k, mode, op, Some(element));
                k.when(chosen, |k| {
                    for (total, operand) in totals.into_iter().zip(operands) {
                        fold_word(k, op, element, total, operand);
                    }
                });
            }
        });
        let to = job.word(k, word::TO);
        let to = locate(k, to, tile, position);
        for (row, pair) in totals.chunks(2).enumerate() {
            k.guarded(inside[row], |k| {
                emit!(k, "st.global.v2.u64", to.at(row * ROW), vector(pair))
            });
        }
    });
}

/// Any reduction, one element at a time in the low bits of a 64-bit register.
fn elements(k: &mut Ptx, job: &Current, tile: Tile, start: Reg) {
    let element_log2 = job.field(k, mode::ELEMENT_LOG2);
    let position = op!(k, "shl.b32", job.thread, element_log2);
    emit!(k, "add.u32", position, position, start);
    let step = op!(k, "shl.b32", THREADS, element_log2);
    stride_until(k, position, tile.bytes, step, |k| {
        let [total, operand] = [(); 2].map(|()| op!(k, "mov.u64", 0));
        let load = |k: &mut Ptx, value: &[Reg], from: Reg| {
            by_width(k, element_log2, 8, |k, width| {
                emit!(
                    k,
                    format!("ld.volatile.global.u{}", width * 8),
                    value[0],
                    from.at(0)
                )
            });
        };
        fold_sources(
            k,
            job,
            (tile, position),
            (&[total], &[operand]),
            load,
            |k| {
                let mode = job.word(k, word::MODE);
                for op in Op::ALL {
                    let chosen = is_chosen(k, mode, op, None);
                    k.when(chosen, |k| fold_integer(k, job, op, total, operand));
                    for how in [Element::F32, Element::F64]
                        .into_iter()
                        .filter_map(|element| Reduction::new(op, element))
                    {
                        let chosen = is_chosen(k, mode, op, Some(how.element));
                        k.when(chosen, |k| fold_word(k, op, how.element, total, operand));
                    }
                }
            },
        );
        let to = job.word(k, word::TO);
        let to = locate(k, to, tile, position);
        by_width(k, element_log2, 8, |k, width| {
            emit!(k, format!("st.global.u{}", width * 8), to.at(0), total)
        });
    });
}

/// Folds the one or two elements in 64 bits. Of integers, only sums.
fn fold_word(k: &mut Ptx, op: Op, element: Element, total: Reg, operand: Reg) {
    let bits = element.bytes() * 8;
    let fold = |k: &mut Ptx, total: Reg, operand: Reg| match element.is_float() {
        true => fold_float(k, op, bits, total, operand),
        false => emit!(k, format!("add.u{bits}"), total, total, operand),
    };
    if bits == 64 {
        return fold(k, total, operand);
    }
    let [totals, operands] = [total, operand].map(|word| {
        let halves = [k.reg(Class::B32), k.reg(Class::B32)];
        emit!(k, "mov.b64", vector(&halves), word);
        halves
    });
    for (total, operand) in totals.into_iter().zip(operands) {
        fold(k, total, operand);
    }
    emit!(k, "mov.b64", total, vector(&totals));
}

fn fold_float(k: &mut Ptx, op: Op, bits: usize, total: Reg, operand: Reg) {
    if let Op::Sum | Op::Prod = op {
        let name = if op == Op::Sum { "add" } else { "mul" };
        emit!(k, format!("{name}.rn.f{bits}"), total, total, operand);
        let is_nan = op!(k, format!("setp.nan.f{bits}"), total, total);
        emit!(
            k,
            format!("selp.b{bits}"),
            total,
            u64::MAX >> (65 - bits),
            total,
            is_nan
        );
    } else {
        let wins = op!(
            k,
            format!("setp.{}.f{bits}", comparison(op)),
            operand,
            total
        );
        emit!(k, format!("selp.b{bits}"), total, operand, total, wins);
    }
}

fn comparison(op: Op) -> &'static str {
    if op == Op::Min { "lt" } else { "gt" }
}

/// Bits above the element's width are zero in what is loaded, and are not stored.
fn fold_integer(k: &mut Ptx, job: &Current, op: Op, total: Reg, operand: Reg) {
    let bitwise = match op {
        Op::Land | Op::Band => "and",
        Op::Lor | Op::Bor => "or",
        _ => "xor",
    };
    match op {
        Op::Sum => emit!(k, "add.u64", total, total, operand),
        Op::Prod => emit!(k, "mul.lo.u64", total, total, operand),
        Op::Min | Op::Max => {
            // With their sign bits flipped, signed numbers compare as unsigned ones.
            let element_log2 = job.field(k, mode::ELEMENT_LOG2);
            let bits = op!(k, "shl.b32", 8, element_log2);
            let top = op!(k, "sub.u32", bits, 1);
            let signed = job.field(k, mode::SIGNED);
            let signed = op!(k, "cvt.u64.u32", signed);
            let sign = op!(k, "shl.b64", signed, top);
            let [a, b] = [total, operand].map(|value| op!(k, "xor.b64", value, sign));
            let wins = op!(k, format!("setp.{}.u64", comparison(op)), b, a);
            emit!(k, "selp.b64", total, operand, total, wins);
        }
        Op::Land | Op::Lor | Op::Lxor => {
            let [a, b] = [total, operand].map(|value| op!(k, "setp.ne.u64", value, 0));
            let result = op!(k, format!("{bitwise}.pred"), a, b);
            emit!(k, "selp.b64", total, 1, 0, result);
        }
        Op::Band | Op::Bor | Op::Bxor => emit!(k, format!("{bitwise}.b64"), total, total, operand),
    }
}
