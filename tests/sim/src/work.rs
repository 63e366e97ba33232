//! What a stream can be given to do.

use crate::error::{Error, die};
use crate::memory::{Kind, MEMORY, Memory};
use crate::ptx::Grid;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

#[derive(Clone)]
pub enum Work {
    Copy {
        from: Side,
        to: Side,
        shape: Shape,
    },
    /// A copy whose rows were read from pageable memory when it was submitted.
    Upload {
        rows: Vec<u8>,
        to: Side,
        shape: Shape,
    },
    Fill {
        pattern: Vec<u8>,
        to: Side,
        shape: Shape,
    },
    Kernel(Box<Grid>),
    Write(Word, u64),
    Await(Word, u64, Condition),
    Free(usize),
    HostFunction(extern "C" fn(usize), usize),
    Timestamp(Arc<OnceLock<Instant>>),
}

pub enum Step {
    Finished,
    Advanced,
    /// It waits for someone else to change memory.
    Blocked,
    Failed(Error),
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub width: usize,
    pub height: usize,
    pub depth: usize,
}

impl Shape {
    pub fn line(width: usize) -> Shape {
        Shape {
            width,
            height: 1,
            depth: 1,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }
}

/// One end of a copy.
#[derive(Clone, Copy, Default)]
pub struct Side {
    pub address: usize,
    pub pitch: usize,
    pub plane: usize,
    /// The id of the allocation that was here at submission. None for pageable memory.
    pub allocation: Option<u64>,
}

impl Side {
    pub fn at(address: usize) -> Side {
        Side {
            address,
            ..Side::default()
        }
    }

    pub fn extent(&self, shape: Shape) -> usize {
        let planes = self.plane.saturating_mul(shape.depth - 1);
        let rows = self.pitch.saturating_mul(shape.height - 1);
        planes.saturating_add(rows).saturating_add(shape.width)
    }

    /// Where the CPU finds each row.
    pub fn rows(self, memory: &Memory, shape: Shape) -> impl Iterator<Item = *mut u8> {
        let start = match (
            self.allocation,
            memory.span(self.address, self.extent(shape)),
        ) {
            (None, _) => self.address,
            (Some(id), Some(found)) if found.id == id => found.backing(self.address),
            _ => die(format_args!(
                "{:#x} was freed, unmapped or unregistered while a stream still had work for it",
                self.address
            )),
        };
        (0..shape.depth).flat_map(move |z| {
            (0..shape.height).map(move |y| (start + z * self.plane + y * self.pitch) as *mut u8)
        })
    }
}

/// An aligned word of 4 or 8 bytes.
#[derive(Clone, Copy)]
pub struct Word {
    pub place: Side,
    pub bytes: usize,
}

impl Word {
    fn pointer(&self, memory: &Memory) -> *mut u8 {
        self.place
            .rows(memory, Shape::line(self.bytes))
            .next()
            .expect("a line has one row")
    }
}

#[derive(Clone, Copy)]
pub enum Condition {
    AtLeast,
    Equal,
    And,
    Nor,
}

impl Condition {
    fn holds(self, found: u64, value: u64, bytes: usize) -> bool {
        let unused = 64 - 8 * bytes;
        let (found, value) = (found << unused, value << unused);
        match self {
            Condition::AtLeast => found.wrapping_sub(value) as i64 >= 0,
            Condition::Equal => found == value,
            Condition::And => found & value != 0,
            Condition::Nor => !(found | value) >> unused != 0,
        }
    }
}

impl Work {
    pub fn step(&mut self) -> Step {
        match self {
            Work::Copy { from, to, shape } => {
                let memory = MEMORY.read();
                for (from, to) in from.rows(&memory, *shape).zip(to.rows(&memory, *shape)) {
                    // SAFETY: `rows` checked the driver's memory; the caller vouched for the rest.
                    unsafe { to.copy_from(from, shape.width) };
                }
            }
            Work::Upload { rows, to, shape } => {
                let memory = MEMORY.read();
                for (from, to) in rows.chunks(shape.width).zip(to.rows(&memory, *shape)) {
                    // SAFETY: `rows` checked the target.
                    unsafe { to.copy_from(from.as_ptr(), from.len()) };
                }
            }
            Work::Fill { pattern, to, shape } => {
                let block = pattern.repeat(shape.width.min(4096) / pattern.len());
                let memory = MEMORY.read();
                for row in to.rows(&memory, *shape) {
                    // SAFETY: `rows` checked the target.
                    let row = unsafe { std::slice::from_raw_parts_mut(row, shape.width) };
                    for piece in row.chunks_mut(block.len()) {
                        piece.copy_from_slice(&block[..piece.len()]);
                    }
                }
            }
            Work::Kernel(grid) => return grid.step(),
            Work::Write(word, value) => {
                let memory = MEMORY.read();
                // SAFETY: `pointer` checked the word, and submission its alignment.
                unsafe {
                    match (word.pointer(&memory), word.bytes) {
                        (at, 4) => AtomicU32::from_ptr(at.cast()).store(*value as u32, SeqCst),
                        (at, _) => AtomicU64::from_ptr(at.cast()).store(*value, SeqCst),
                    }
                }
            }
            Work::Await(word, value, condition) => {
                let memory = MEMORY.read();
                // SAFETY: as for a write.
                let found = unsafe {
                    match (word.pointer(&memory), word.bytes) {
                        (at, 4) => AtomicU32::from_ptr(at.cast()).load(SeqCst).into(),
                        (at, _) => AtomicU64::from_ptr(at.cast()).load(SeqCst),
                    }
                };
                if !condition.holds(found, *value, word.bytes) {
                    return Step::Blocked;
                }
            }
            Work::Free(address) => {
                if MEMORY
                    .write()
                    .free(*address, &[Kind::Pool, Kind::Plain])
                    .is_err()
                {
                    die(format_args!("{address:#x} was freed twice"));
                }
            }
            Work::HostFunction(function, argument) => function(*argument),
            Work::Timestamp(time) => drop(time.set(Instant::now())),
        }
        Step::Finished
    }
}

#[test]
fn at_least_is_cyclic_in_the_width_of_the_word() {
    assert!(Condition::AtLeast.holds(1, u32::MAX.into(), 4));
    assert!(!Condition::AtLeast.holds(1, u32::MAX.into(), 8));
    assert!(!Condition::Nor.holds(0xffff_0000, 0xffff, 4));
}
