//! The canonical form of a type map: runs of bytes, strided repeats and lists, in packed order.
//!
//! Subtrees are shared, so a shape grows with a type's definition and not with its element count.

use std::ops::Range;
use std::sync::Arc;

/// A size or a displacement does not fit in an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the datatype's size or bounds do not fit in an address")]
pub struct Overflow;

pub(super) fn sum(a: isize, b: isize) -> Result<isize, Overflow> {
    a.checked_add(b).ok_or(Overflow)
}

pub(super) fn product(count: usize, step: isize) -> Result<isize, Overflow> {
    isize::try_from(count as i128 * step as i128).map_err(|_| Overflow)
}

/// A piece of a type map. Its offsets count from its first byte in packed order.
#[derive(Debug)]
pub struct Node {
    /// Packed bytes.
    pub size: usize,
    /// From the lowest byte of data to just past the highest.
    pub span: Range<isize>,
    /// How many runs a walk visits.
    pub runs: usize,
    /// Every offset, stride and length in the node, or-ed: its trailing zeros are their alignment.
    pub bits: usize,
    pub form: Form,
}

#[derive(Debug)]
pub enum Form {
    /// Adjacent bytes.
    Run,
    /// `count` copies of `body`, `stride` bytes apart.
    Repeat {
        count: usize,
        stride: isize,
        body: Arc<Node>,
    },
    /// A copy of `body` at each offset.
    Scatter {
        offsets: Box<[isize]>,
        body: Arc<Node>,
    },
    /// Bodies that differ.
    List(Box<[Entry]>),
}

#[derive(Debug)]
pub struct Entry {
    /// Packed bytes before this entry.
    pub start: usize,
    pub offset: isize,
    pub body: Arc<Node>,
}

impl Node {
    pub(super) fn run(size: usize) -> Arc<Node> {
        Arc::new(Node {
            size,
            span: 0..size as isize,
            runs: 1,
            bits: size,
            form: Form::Run,
        })
    }

    pub fn is_run(&self) -> bool {
        matches!(self.form, Form::Run)
    }

    /// The same map, as far as that shows without comparing lists.
    pub(super) fn matches(&self, other: &Node) -> bool {
        if std::ptr::eq(self, other) {
            return true;
        }
        self.size == other.size
            && match (&self.form, &other.form) {
                (Form::Run, Form::Run) => true,
                (
                    Form::Repeat { stride, body, .. },
                    Form::Repeat {
                        stride: other_stride,
                        body: other_body,
                        ..
                    },
                ) => stride == other_stride && body.matches(other_body),
                _ => false,
            }
    }

    /// Calls `visit(address, length)` for each run of the packed bytes `range`, in packed order.
    pub fn walk(&self, origin: usize, range: Range<usize>, visit: &mut impl FnMut(usize, usize)) {
        if range.is_empty() {
            return;
        }
        match &self.form {
            Form::Run => visit(origin + range.start, range.len()),
            Form::Repeat { stride, body, .. } => {
                let place = |index: usize| origin.wrapping_add_signed(index as isize * stride);
                body.walk_copies(place, range, visit);
            }
            Form::Scatter { offsets, body } => {
                let place = |index: usize| origin.wrapping_add_signed(offsets[index]);
                body.walk_copies(place, range, visit);
            }
            Form::List(entries) => {
                let first = entries.partition_point(|entry| entry.start <= range.start) - 1;
                for entry in entries[first..].iter().take_while(|e| e.start < range.end) {
                    let part = range.start.saturating_sub(entry.start)
                        ..entry.body.size.min(range.end - entry.start);
                    let origin = origin.wrapping_add_signed(entry.offset);
                    entry.body.walk(origin, part, visit);
                }
            }
        }
    }

    /// Walks `range` of a sequence of copies of this node, the n-th of which lies at `place(n)`.
    fn walk_copies(
        &self,
        place: impl Fn(usize) -> usize,
        range: Range<usize>,
        visit: &mut impl FnMut(usize, usize),
    ) {
        let size = self.size;
        let (mut index, head) = (range.start / size, range.start % size);
        let (end, tail) = (range.end / size, range.end % size);
        if index == end {
            return self.walk(place(index), head..tail, visit);
        }
        if head > 0 {
            self.walk(place(index), head..size, visit);
            index += 1;
        }
        if self.is_run() {
            (index..end).for_each(|index| visit(place(index), size));
        } else {
            (index..end).for_each(|index| self.walk(place(index), 0..size, visit));
        }
        if tail > 0 {
            self.walk(place(end), 0..tail, visit);
        }
    }
}

/// A node and the offset of its first byte.
#[derive(Clone, Debug)]
pub struct Shape {
    pub offset: isize,
    pub node: Arc<Node>,
}

impl Shape {
    pub fn run(size: usize) -> Shape {
        Shape {
            offset: 0,
            node: Node::run(size),
        }
    }

    pub fn size(&self) -> usize {
        self.node.size
    }

    /// From the lowest byte of data to just past the highest.
    pub fn span(&self) -> Range<isize> {
        self.offset + self.node.span.start..self.offset + self.node.span.end
    }

    pub fn shifted(mut self, by: isize) -> Result<Shape, Overflow> {
        if self.size() > 0 {
            self.offset = sum(self.offset, by)?;
            sum(self.offset, self.node.span.start)?;
            sum(self.offset, self.node.span.end)?;
        }
        Ok(self)
    }

    /// `count` copies, `stride` bytes apart.
    pub fn repeated(&self, count: usize, stride: isize) -> Result<Shape, Overflow> {
        let node = &self.node;
        let size = product(count, node.size as isize)? as usize;
        if size == 0 {
            return Ok(Shape::run(0));
        }
        if count == 1 {
            return Ok(self.clone());
        }
        let (copies, step, body) = match &node.form {
            Form::Run if stride == node.size as isize => {
                return Shape::run(size).shifted(self.offset);
            }
            Form::Repeat {
                count: inner,
                stride: step,
                body,
            } if product(*inner, *step) == Ok(stride) => (count * inner, *step, body),
            _ => (count, stride, node),
        };
        let last = product(copies - 1, step)?;
        let node = Arc::new(Node {
            size,
            span: sum(body.span.start, last.min(0))?..sum(body.span.end, last.max(0))?,
            runs: copies * body.runs,
            bits: body.bits | step as usize,
            form: Form::Repeat {
                count: copies,
                stride: step,
                body: body.clone(),
            },
        });
        Shape { offset: 0, node }.shifted(self.offset)
    }
}
