//! An interpreter for the scalar part of PTX.
//!
//! Threads run one at a time and never in lockstep, so a missing barrier shows.

mod arithmetic;
mod compact;
mod decode;
mod grid;
mod parse;
#[cfg(test)]
mod tests;
mod thread;

pub use grid::{Grid, Launch};
pub use parse::parse;
use std::ops::Range;

/// An index into a thread's registers, which also hold special registers and immediates.
type Register = u32;

/// `%tid`, `%ntid`, `%ctaid` and `%nctaid` come first, each as x, y and z.
const GEOMETRY: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

type Function = fn(u64, u64, u64) -> u64;

pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the parameter space.
    pub parameters: Vec<Range<usize>>,
    pub max_threads: u32,
    shared_bytes: usize,
    /// What a thread's registers hold when it starts.
    registers: Vec<u64>,
    code: Vec<Instruction>,
    /// The text of each instruction, for messages.
    source: Vec<String>,
}

#[derive(Clone, Copy)]
struct Instruction {
    guard: Register,
    /// The value of the guard that makes the instruction run.
    when: bool,
    action: Action,
}

#[derive(Clone, Copy)]
enum Action {
    Compute(Function, Register, [Register; 3]),
    /// Two registers from the halves of one of 64 bits.
    Split([Register; 2], Register),
    Load(Access, [Register; 4]),
    Store(Access, [Register; 4]),
    /// The function makes the new value from the old one and the two operands.
    Atomic(Access, Function, Register, [Register; 2]),
    Discard(Access),
    Time(Register),
    Branch(u32),
    Barrier(Option<Vote>),
    Fence,
    Sleep,
    Exit,
    Trap,
}

#[derive(Clone, Copy, PartialEq)]
enum Space {
    Global,
    Shared,
    Parameter,
}

#[derive(Clone, Copy)]
struct Access {
    space: Space,
    base: Register,
    offset: i32,
    /// Of one element.
    bytes: u8,
    elements: u8,
    signed: bool,
    /// Volatile, relaxed, acquire or release: another thread may be using the word.
    ordered: bool,
}

/// The reduction of a `bar.red`.
#[derive(Clone, Copy)]
struct Vote {
    /// From the number of threads that said yes, and the number that voted.
    tally: fn(usize, usize) -> u64,
    result: Register,
    ballot: Register,
    negated: bool,
}
