//! Schedules a kernel's blocks and threads, a short step at a time.

use super::thread::{Fault, Machine, State, Thread};
use super::{Action, Kernel};
use crate::error::{LAUNCH_FAILED, die};
use crate::memory::{GARBAGE, MEMORY, View};
use crate::settings::{MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR};
use crate::work::Step;
use std::collections::VecDeque;
use std::sync::Arc;

/// Threads' turns that a block gets before the next one does, and that a step lasts.
const BLOCK_TURNS: usize = 2048;
const STEP_TURNS: usize = 2 * BLOCK_TURNS;

#[derive(Clone)]
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub blocks: [u32; 3],
    pub threads: [u32; 3],
    pub parameters: Vec<u8>,
    pub view: View,
}

#[derive(Clone)]
pub struct Grid {
    launch: Launch,
    started: u64,
    resident: VecDeque<Block>,
}

#[derive(Clone)]
struct Block {
    index: u64,
    threads: Vec<Thread>,
    registers: Vec<u64>,
    shared: Vec<u64>,
}

fn volume(sizes: [u32; 3]) -> u64 {
    sizes.into_iter().map(u64::from).product()
}

fn position(index: u64, sizes: [u32; 3]) -> [u64; 3] {
    let [x, y, _] = sizes.map(u64::from);
    [index % x, index / x % y, index / x / y]
}

impl Grid {
    pub fn new(launch: Launch) -> Grid {
        Grid {
            launch,
            started: 0,
            resident: VecDeque::new(),
        }
    }

    pub fn step(&mut self) -> Step {
        match self.try_step() {
            Ok(step) => step,
            Err(Fault::Trap) => Step::Failed(LAUNCH_FAILED),
            Err(Fault::Illegal(why)) => {
                die(format_args!("kernel {}, {why}", self.launch.kernel.name))
            }
        }
    }

    pub(super) fn try_step(&mut self) -> Result<Step, Fault> {
        let launch = &self.launch;
        let memory = MEMORY.read();
        let mut machine = Machine::new(&memory, &launch.view, &launch.parameters);
        // As on a card, a block that waits for one that does not fit beside it waits for ever.
        let room = (u64::from(THREADS_PER_MULTIPROCESSOR) / volume(launch.threads)).min(32)
            * u64::from(MULTIPROCESSORS);
        let (mut turns, mut spinning) = (0, 0);
        loop {
            let fits = self.started < volume(launch.blocks) && (self.resident.len() as u64) < room;
            if !fits && self.resident.is_empty() {
                return Ok(Step::Finished);
            }
            if !fits && spinning >= self.resident.len() {
                return Ok(if machine.changed_memory {
                    Step::Advanced
                } else {
                    Step::Blocked
                });
            }
            if turns >= STEP_TURNS && spinning == 0 {
                return Ok(Step::Advanced);
            }
            if fits {
                self.resident.push_front(Block::new(launch, self.started));
                self.started += 1;
            }
            let mut block = self.resident.pop_front().expect("a block is resident");
            let state = block.run(&launch.kernel, &mut machine, &mut turns)?;
            spinning = if state == State::Spinning {
                spinning + 1
            } else {
                0
            };
            if state != State::Exited {
                self.resident.push_back(block);
            }
        }
    }
}

impl Block {
    fn new(launch: &Launch, index: u64) -> Block {
        let (kernel, count) = (&launch.kernel, volume(launch.threads) as usize);
        let mut registers = kernel.registers.repeat(count);
        for (thread, registers) in (0..).zip(registers.chunks_mut(kernel.registers.len())) {
            let geometry = [
                position(thread, launch.threads),
                launch.threads.map(u64::from),
                position(index, launch.blocks),
                launch.blocks.map(u64::from),
            ];
            registers[..12].copy_from_slice(geometry.as_flattened());
        }
        let shared = vec![u64::from_ne_bytes([GARBAGE; 8]); kernel.shared_bytes.div_ceil(8)];
        Block {
            index,
            threads: vec![Thread::default(); count],
            registers,
            shared,
        }
    }

    /// Runs until the block has exited, can only spin, or has had its share of turns.
    fn run(
        &mut self,
        kernel: &Kernel,
        machine: &mut Machine,
        turns: &mut usize,
    ) -> Result<State, Fault> {
        let limit = *turns + BLOCK_TURNS;
        while *turns < limit {
            let files = self.registers.chunks_mut(kernel.registers.len());
            for (number, (thread, registers)) in self.threads.iter_mut().zip(files).enumerate() {
                if matches!(thread.state, State::Ready | State::Spinning) {
                    *turns += 1;
                    thread
                        .run(kernel, registers, &mut self.shared, machine)
                        .map_err(|fault| match fault {
                            Fault::Illegal(why) => Fault::Illegal(format!(
                                "block {}, thread {number}, {why}",
                                self.index
                            )),
                            trap => trap,
                        })?;
                }
            }
            let any = |state| self.threads.iter().any(|thread| thread.state == state);
            match [State::Ready, State::Spinning, State::AtBarrier]
                .into_iter()
                .find(|&state| any(state))
            {
                Some(State::Ready) => {}
                Some(State::AtBarrier) => self.pass_barrier(kernel)?,
                Some(state) => return Ok(state),
                None => return Ok(State::Exited),
            }
        }
        Ok(State::Ready)
    }

    fn pass_barrier(&mut self, kernel: &Kernel) -> Result<(), Fault> {
        let files = self.registers.chunks_mut(kernel.registers.len());
        let mut waiting: Vec<_> = self
            .threads
            .iter_mut()
            .zip(files)
            .filter(|(thread, _)| thread.state == State::AtBarrier)
            .collect();
        let next = waiting[0].0.next;
        if waiting.iter().any(|(thread, _)| thread.next != next) {
            let why = format!("block {}: threads wait at different barriers", self.index);
            return Err(Fault::Illegal(why));
        }
        if let Action::Barrier(Some(vote)) = kernel.code[next - 1].action {
            let ballots = waiting
                .iter()
                .map(|(_, registers)| registers[vote.ballot as usize] & 1 != 0);
            let result = (vote.tally)(
                ballots.filter(|&yes| yes != vote.negated).count(),
                waiting.len(),
            );
            for (_, registers) in &mut waiting {
                registers[vote.result as usize] = result;
            }
        }
        for (thread, _) in waiting {
            thread.state = State::Ready;
        }
        Ok(())
    }
}
