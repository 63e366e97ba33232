//! Runs one thread of a kernel until it has to give way.

use super::{Access, Action, Kernel, Space};
use crate::memory::{GARBAGE, Memory, View};
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::{AcqRel, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Instant;

/// Taken branches in one turn. Short turns keep neighbouring threads on the same cache lines.
const TURN: u32 = 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum State {
    #[default]
    Ready,
    /// It read the same flag as before, or asked to sleep.
    Spinning,
    AtBarrier,
    Exited,
}

#[derive(Debug)]
pub enum Fault {
    Trap,
    Illegal(String),
}

#[derive(Clone, Default)]
pub struct Thread {
    pub state: State,
    pub next: usize,
    /// Digests of the latest ordered loads, to tell when it spins.
    polled: [u64; 4],
}

/// The memory that a kernel reaches during one step of its grid.
pub struct Machine<'a> {
    memory: &'a Memory,
    view: &'a View,
    parameters: &'a [u8],
    /// Recently used allocations, each with the distance to its bytes.
    recent: Vec<(Range<usize>, usize)>,
    pub changed_memory: bool,
}

impl<'a> Machine<'a> {
    pub fn new(memory: &'a Memory, view: &'a View, parameters: &'a [u8]) -> Machine<'a> {
        Machine {
            memory,
            view,
            parameters,
            recent: Vec::new(),
            changed_memory: false,
        }
    }

    /// Where the CPU finds an access's bytes, if all of them are in bounds and aligned.
    #[inline(always)]
    fn locate(
        &mut self,
        access: &Access,
        registers: &[u64],
        shared: &mut [u64],
    ) -> Result<*mut u8, String> {
        let base = registers[access.base as usize];
        let address = base.wrapping_add_signed(access.offset.into()) as usize;
        let bytes = usize::from(access.bytes) * usize::from(access.elements);
        let within = |start: *mut u8, size: usize| {
            let offset = address as u32 as usize;
            (offset + bytes <= size).then(|| start.wrapping_add(offset))
        };
        let found = match access.space {
            _ if address & (bytes - 1) != 0 => return Err(format!("{address:#x} is misaligned")),
            Space::Global => self.global(address, bytes),
            Space::Shared => within(shared.as_mut_ptr().cast(), size_of_val(shared)),
            Space::Parameter => within(self.parameters.as_ptr().cast_mut(), self.parameters.len()),
        };
        found.ok_or_else(|| format!("{bytes} bytes at {address:#x} are not memory that it may use"))
    }

    #[inline(always)]
    fn global(&mut self, address: usize, bytes: usize) -> Option<*mut u8> {
        let holds = |(range, _): &&(Range<usize>, usize)| range.contains(&address);
        let (range, distance) = match self.recent.iter().find(holds) {
            Some(found) => found.clone(),
            None => self.look_up(address)?,
        };
        (address + bytes <= range.end).then_some((address + distance) as *mut u8)
    }

    #[cold]
    fn look_up(&mut self, address: usize) -> Option<(Range<usize>, usize)> {
        let found = self.view.find(self.memory, address)?;
        self.recent.truncate(7);
        self.recent
            .insert(0, (found.range.clone(), found.backing(address) - address));
        self.recent.first().cloned()
    }
}

impl Thread {
    pub fn run(
        &mut self,
        kernel: &Kernel,
        registers: &mut [u64],
        shared: &mut [u64],
        machine: &mut Machine,
    ) -> Result<(), Fault> {
        // A thread that spun goes back to the same load, and must get past it this time.
        let mut resumed = self.state == State::Spinning;
        let mut next = self.next;
        let mut branches = 0;
        self.state = loop {
            let instruction = &kernel.code[next];
            next += 1;
            if (registers[instruction.guard as usize] & 1 != 0) != instruction.when {
                continue;
            }
            let illegal =
                move |why| Fault::Illegal(format!("`{}`: {why}", kernel.source[next - 1]));
            match &instruction.action {
                Action::Compute(function, to, from) => {
                    let [a, b, c] = from.map(|register| registers[register as usize]);
                    registers[*to as usize] = function(a, b, c);
                }
                Action::Split([low, high], from) => {
                    let value = registers[*from as usize];
                    registers[*low as usize] = value;
                    registers[*high as usize] = value >> 32;
                }
                Action::Load(access, targets) => {
                    let at = machine.locate(access, registers, shared).map_err(illegal)?;
                    // SAFETY: `locate` checked every element.
                    let element = |index| unsafe { load(at, index, access) };
                    if access.ordered
                        && access.elements == 1
                        && self.repeats(next, at, element(0))
                        && !std::mem::take(&mut resumed)
                    {
                        next -= 1;
                        break State::Spinning;
                    }
                    for (index, &target) in targets[..access.elements.into()].iter().enumerate() {
                        registers[target as usize] = element(index);
                    }
                    fence(AcqRel);
                }
                Action::Store(access, values) => {
                    let at = machine.locate(access, registers, shared).map_err(illegal)?;
                    fence(AcqRel);
                    for (index, &value) in values[..access.elements.into()].iter().enumerate() {
                        // SAFETY: `locate` checked every element.
                        unsafe { store(at, index, access, registers[value as usize]) };
                    }
                    machine.changed_memory |= access.space == Space::Global;
                }
                Action::Atomic(access, function, to, operands) => {
                    let at = machine.locate(access, registers, shared).map_err(illegal)?;
                    let [a, b] = operands.map(|register| registers[register as usize]);
                    // SAFETY: `locate` checked the word.
                    let old = unsafe { update(at, access, |old| function(old, a, b)) };
                    registers[*to as usize] = old;
                    machine.changed_memory |= function(old, a, b) != old;
                }
                Action::Discard(access) => {
                    let at = machine.locate(access, registers, shared).map_err(illegal)?;
                    // SAFETY: `locate` checked the line.
                    unsafe { at.write_bytes(GARBAGE, access.elements.into()) };
                }
                Action::Time(to) => {
                    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
                    registers[*to as usize] = (1 << 60) + EPOCH.elapsed().as_nanos() as u64;
                }
                Action::Branch(target) => {
                    next = *target as usize;
                    branches += 1;
                    if branches == TURN {
                        break State::Ready;
                    }
                }
                Action::Fence => fence(SeqCst),
                Action::Barrier(_) => break State::AtBarrier,
                Action::Sleep => break State::Spinning,
                Action::Exit => break State::Exited,
                Action::Trap => return Err(Fault::Trap),
            }
        };
        self.next = next;
        Ok(())
    }

    fn repeats(&mut self, instruction: usize, at: *mut u8, value: u64) -> bool {
        let digest = (at as u64 ^ (instruction as u64) << 48).rotate_left(23) ^ value;
        let seen = self.polled.contains(&digest);
        if !seen {
            self.polled.rotate_right(1);
            self.polled[0] = digest;
        }
        seen
    }
}

/// # Safety
/// The element must be readable, and aligned unless it is a parameter.
#[inline(always)]
unsafe fn load(at: *mut u8, index: usize, access: &Access) -> u64 {
    // SAFETY: the caller's promise. Parameters lie at aligned offsets in a heap block.
    let value = unsafe {
        match access.bytes {
            1 => at.add(index).read_volatile().into(),
            2 => at.cast::<u16>().add(index).read_volatile().into(),
            4 => at.cast::<u32>().add(index).read_volatile().into(),
            _ => at.cast::<u64>().add(index).read_volatile(),
        }
    };
    let unused = 64 - 8 * access.bytes;
    if access.signed {
        ((value << unused) as i64 >> unused) as u64
    } else {
        value
    }
}

/// # Safety
/// The element must be writable and aligned.
#[inline(always)]
unsafe fn store(at: *mut u8, index: usize, access: &Access, value: u64) {
    // SAFETY: the caller's promise.
    unsafe {
        match access.bytes {
            1 => at.add(index).write_volatile(value as u8),
            2 => at.cast::<u16>().add(index).write_volatile(value as u16),
            4 => at.cast::<u32>().add(index).write_volatile(value as u32),
            _ => at.cast::<u64>().add(index).write_volatile(value),
        }
    }
}

/// # Safety
/// The word must be writable and aligned.
unsafe fn update(at: *mut u8, access: &Access, new: impl Fn(u64) -> u64) -> u64 {
    // SAFETY: the caller's promise.
    unsafe {
        match access.bytes {
            4 => AtomicU32::from_ptr(at.cast())
                .update(SeqCst, SeqCst, |old| new(old.into()) as u32)
                .into(),
            _ => AtomicU64::from_ptr(at.cast()).update(SeqCst, SeqCst, new),
        }
    }
}
