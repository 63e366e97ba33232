//! Finds the allocations that a message lies in. Absolute addresses may name any mix of them.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Form, Node, Shape};

/// The driver reserves addresses in blocks of at least this size, so no device memory fits
/// between two bytes of host memory that are closer.
pub const RESERVATION: usize = 2 << 20;

/// `count` copies, `stride` bytes apart, of whatever lies below.
#[derive(Clone, Copy)]
struct Copies {
    count: usize,
    stride: isize,
}

impl Copies {
    fn reach(&self) -> isize {
        (self.count as isize - 1) * self.stride
    }
}

/// Divides a shape until `settled(span, whole)` accepts each piece. A span starts and ends in
/// data; `whole` says that it cannot hold device memory if both ends are on the host.
struct Divider<F> {
    settled: F,
    copies: Vec<Copies>,
}

impl<F: FnMut(Range<isize>, bool) -> bool> Divider<F> {
    fn divide(shape: &Shape, settled: F) {
        let copies = Vec::new();
        if shape.size() > 0 {
            Divider { settled, copies }.node(&shape.node, shape.offset);
        }
    }

    fn node(&mut self, node: &Node, origin: isize) {
        let (count, stride, body) = match &node.form {
            Form::Run => (node.size, 1, None),
            Form::Repeat {
                count,
                stride,
                body,
            } => (*count, *stride, Some(body)),
            _ => return self.piece(Some(node), origin),
        };
        self.copies.push(Copies { count, stride });
        match body {
            Some(body) => self.node(body, origin),
            None => self.piece(None, origin),
        }
        self.copies.pop();
    }

    /// The copies of a list, or of one byte.
    fn piece(&mut self, list: Option<&Node>, origin: isize) {
        let inner = list.map_or(0..1, |list| list.span.clone());
        let mut span = origin + inner.start..origin + inner.end;
        for copies in &self.copies {
            span.start += copies.reach().min(0);
            span.end += copies.reach().max(0);
        }
        let close = |copies: &Copies| copies.stride.unsigned_abs() < RESERVATION;
        let whole = span.len() < RESERVATION
            || (inner.len() < RESERVATION && self.copies.iter().all(close));
        if span.len() == 1 {
            (self.settled)(span, true);
            return;
        }
        if (self.settled)(span, whole) {
            return;
        }
        let reach = |index: &usize| self.copies[*index].reach().unsigned_abs();
        let widest = (0..self.copies.len()).max_by_key(reach);
        if let Some(index) = widest.filter(|index| reach(index) >= inner.len()) {
            let Copies { count, stride } = self.copies[index];
            self.copies[index].count = count / 2;
            self.piece(list, origin);
            self.copies[index].count = count - count / 2;
            self.piece(list, origin + (count / 2) as isize * stride);
            self.copies[index].count = count;
            return;
        }
        match list.map(|list| &list.form) {
            Some(Form::Scatter { offsets, body }) => {
                offsets.iter().for_each(|at| self.node(body, origin + at));
            }
            Some(Form::List(entries)) => {
                for entry in entries {
                    self.node(&entry.body, origin + entry.offset);
                }
            }
            _ => unreachable!("copies of a byte that span several can be halved"),
        }
    }
}

/// Offsets of data such that, if all of them are on the host, the whole shape is.
pub fn probes(shape: &Shape) -> Box<[isize]> {
    let mut ends = Vec::new();
    Divider::divide(shape, |span, whole| {
        if whole {
            ends.extend([span.start, span.end - 1]);
        }
        whole
    });
    ends.sort_unstable();
    let mut kept: Vec<isize> = Vec::new();
    for end in ends {
        if kept.len() >= 2 && end.abs_diff(kept[kept.len() - 2]) < RESERVATION {
            kept.pop();
        }
        kept.push(end);
    }
    kept.into()
}

/// The device allocations that hold data of the shape, by rising address, and whether any of
/// its data is on the host. `allocation` gives the device allocation around an address.
pub fn survey(
    shape: &Shape,
    address: usize,
    allocation: impl Fn(usize) -> Option<Range<usize>>,
) -> (Vec<Range<usize>>, bool) {
    let mut found = BTreeMap::new();
    let mut on_host = false;
    let mut end_of_allocation = |address: usize| {
        let known = found.range(..=address).next_back().map(|(_, &end)| end);
        known.filter(|&end| address < end).or_else(|| {
            let range = allocation(address)?;
            found.insert(range.start, range.end);
            Some(range.end)
        })
    };
    Divider::divide(shape, |span, whole| {
        let last = address.wrapping_add_signed(span.end - 1);
        match end_of_allocation(address.wrapping_add_signed(span.start)) {
            Some(end) => last < end,
            None => {
                on_host = true;
                whole && end_of_allocation(last).is_none()
            }
        }
    });
    let ranges = found.into_iter().map(|(start, end)| start..end);
    (ranges.collect(), on_host)
}
