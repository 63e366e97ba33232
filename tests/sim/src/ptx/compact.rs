//! Lets short-lived registers share slots.
//!
//! Generated kernels use a new register for each value, and a block's worth of those would not
//! fit in the CPU's cache.

use super::{Action, GEOMETRY, Instruction, Register};
use std::collections::{HashMap, HashSet};

impl Instruction {
    /// Each register that it names, reads first, and whether it is sure to overwrite it.
    fn registers(&mut self, unguarded: bool) -> Vec<(&mut Register, bool)> {
        let (reads, writes): (Vec<&mut Register>, Vec<&mut Register>) = match &mut self.action {
            Action::Compute(_, to, from) => (from.iter_mut().collect(), vec![to]),
            Action::Split(halves, from) => (vec![from], halves.iter_mut().collect()),
            Action::Load(access, targets) => {
                let targets = targets.iter_mut().take(access.elements.into());
                (vec![&mut access.base], targets.collect())
            }
            Action::Store(access, values) => (
                values.iter_mut().chain([&mut access.base]).collect(),
                vec![],
            ),
            Action::Atomic(access, _, old, operands) => (
                operands.iter_mut().chain([&mut access.base]).collect(),
                vec![old],
            ),
            Action::Discard(access) => (vec![&mut access.base], vec![]),
            Action::Time(to) => (vec![], vec![to]),
            Action::Barrier(Some(vote)) => (vec![&mut vote.ballot], vec![&mut vote.result]),
            Action::Barrier(None) | Action::Branch(_) | Action::Fence => (vec![], vec![]),
            Action::Sleep | Action::Exit | Action::Trap => (vec![], vec![]),
        };
        let reads = reads
            .into_iter()
            .chain([&mut self.guard])
            .map(|read| (read, false));
        reads
            .chain(writes.into_iter().map(|write| (write, unguarded)))
            .collect()
    }
}

struct Life {
    first: usize,
    last: usize,
    starts_with_write: bool,
}

/// Renumbers the registers in `code`, and gives their new starting values. `always` is the guard of
/// an unguarded instruction.
pub fn compact(code: &mut [Instruction], values: &[u64], always: Register) -> Vec<u64> {
    let mut lives: HashMap<Register, Life> = HashMap::new();
    let mut labels = HashSet::new();
    for (at, instruction) in code.iter_mut().enumerate() {
        if let Action::Branch(target) = instruction.action {
            labels.insert(target as usize);
        }
        for (register, starts_with_write) in instruction.registers(instruction.guard == always) {
            let life = Life {
                first: at,
                last: at,
                starts_with_write,
            };
            lives.entry(*register).or_insert(life).last = at;
        }
    }
    // With no label in between, every path to a read of such a register has just written it.
    lives.retain(|_, life| {
        life.starts_with_write && !(life.first + 1..=life.last).any(|at| labels.contains(&at))
    });

    let fixed = 3 * GEOMETRY.len();
    let mut new_values = values[..fixed].to_vec();
    let mut slots: HashMap<Register, Register> =
        (0..fixed as Register).map(|own| (own, own)).collect();
    let mut free = Vec::new();
    for (at, instruction) in code.iter_mut().enumerate() {
        let mut ended = Vec::new();
        for (register, _) in instruction.registers(false) {
            let life = lives.get(register);
            *register = *slots.entry(*register).or_insert_with(|| {
                life.and_then(|_| free.pop()).unwrap_or_else(|| {
                    new_values.push(values[*register as usize]);
                    new_values.len() as Register - 1
                })
            });
            if life.is_some_and(|life| life.last == at) && !ended.contains(register) {
                ended.push(*register);
            }
        }
        free.extend(ended);
    }
    new_values
}
