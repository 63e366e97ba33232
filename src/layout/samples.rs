//! Random nested datatypes for tests, each with its type map written out byte by byte.

use fastrand::Rng;

use super::definition::{Axis, Definition, nth_or_only};
use super::{Layout, Shape};

#[derive(Clone)]
pub struct Sample {
    pub layout: Layout,
    /// The offset of each byte, in packed order.
    pub bytes: Vec<isize>,
}

impl Sample {
    pub fn basic(size: usize) -> Sample {
        Sample {
            layout: Layout::new(Shape::run(size), size as isize),
            bytes: (0..size as isize).collect(),
        }
    }

    /// The bytes of `count` elements that start at `origin`.
    pub fn elements(&self, origin: isize, count: usize) -> impl Iterator<Item = isize> {
        let starts = (0..count as isize).map(move |index| origin + index * self.layout.extent);
        starts.flat_map(|start| self.bytes.iter().map(move |byte| start + byte))
    }

    pub fn random(rng: &mut Rng, depth: usize) -> Sample {
        if depth == 0 {
            return Sample::basic(1 << rng.usize(0..5));
        }
        let mut old = vec![Sample::random(rng, depth - 1)];
        let in_bytes = rng.bool();
        let extent = old[0].layout.extent;
        let unit = if in_bytes { 1 } else { extent };
        let mut bytes = Vec::new();
        let definition = match rng.usize(0..7) {
            0 => {
                bytes.extend(old[0].elements(0, 1));
                Definition::Same
            }
            1 | 2 => {
                let (count, length) = (small_count(rng), small_count(rng));
                let stride = step(rng, length, extent, in_bytes);
                for block in 0..count as isize {
                    bytes.extend(old[0].elements(block * stride * unit, length));
                }
                Definition::Vector {
                    count,
                    length,
                    stride,
                    in_bytes,
                }
            }
            3..=5 => {
                let count = rng.usize(0..7);
                if in_bytes && rng.bool() {
                    for _ in 1..count {
                        let depth = rng.usize(0..depth);
                        old.push(Sample::random(rng, depth));
                    }
                }
                let different = if rng.bool() { count } else { 1 };
                let lengths: Vec<_> = (0..different).map(|_| small_count(rng)).collect();
                let mut at = rng.isize(-4..4) * 4;
                let mut displacements = Vec::new();
                for index in 0..count {
                    let (old, length) = (nth_or_only(&old, index), *nth_or_only(&lengths, index));
                    displacements.push(at);
                    bytes.extend(old.elements(at * unit, length));
                    at += step(rng, length, old.layout.extent, in_bytes);
                }
                Definition::Blocks {
                    lengths,
                    displacements,
                    in_bytes,
                }
            }
            _ => {
                let (mut axes, mut step) = (Vec::new(), extent);
                bytes.extend(old[0].elements(0, 1));
                for _ in 0..rng.usize(1..4) {
                    let (axis, indices) = axis(rng);
                    let along =
                        |&index: &usize| bytes.iter().map(move |b| b + index as isize * step);
                    bytes = indices.iter().flat_map(along).collect();
                    step *= axis.size as isize;
                    axes.push(axis);
                }
                Definition::Array(axes)
            }
        };
        if bytes.len() > 4000 {
            return old.swap_remove(0);
        }
        let layouts: Vec<_> = old.iter().map(|old| &old.layout).collect();
        let shape = definition.shape(&layouts).unwrap();
        let natural = shape.span().len() as isize;
        let extent = match rng.usize(0..8) {
            0 => -natural,
            1 => rng.isize(0..40),
            2 => natural + 16,
            _ => natural,
        };
        let layout = Layout::new(shape, extent);
        Sample { layout, bytes }
    }
}

fn small_count(rng: &mut Rng) -> usize {
    if rng.usize(0..20) == 0 {
        0
    } else {
        rng.usize(1..4)
    }
}

/// From one block to the next: often exactly the block's length, so that runs merge.
fn step(rng: &mut Rng, length: usize, extent: isize, in_bytes: bool) -> isize {
    let elements = if rng.bool() {
        length as isize
    } else {
        rng.isize(-6..7)
    };
    match in_bytes {
        true if rng.usize(0..6) == 0 => rng.isize(-50..50),
        true => elements * extent,
        false => elements,
    }
}

/// An axis and the indices that it covers.
fn axis(rng: &mut Rng) -> (Axis, Vec<usize>) {
    let size = rng.usize(1..9);
    if rng.bool() {
        let start = rng.usize(0..size);
        let length = rng.usize(1..=size - start);
        let indices = (start..start + length).collect();
        return (Axis::subarray(size, start, length), indices);
    }
    let (block, processes) = (rng.usize(1..5), rng.usize(1..4));
    let coordinate = rng.usize(0..processes);
    let indices = (0..size).filter(|index| index / block % processes == coordinate);
    (
        Axis::dealt(size, block, processes, coordinate),
        indices.collect(),
    )
}
