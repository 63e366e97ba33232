//! From the text of one instruction to what the interpreter runs.

use super::parse::{Scope, immediate};
use super::{Access, Action, Instruction, Register, Space, Vote, arithmetic};

pub fn decode(text: &str, scope: &mut Scope) -> Option<Instruction> {
    let (guard, when, text) = match text.strip_prefix('@') {
        Some(guarded) => {
            let (guard, rest) = guarded.split_once(char::is_whitespace)?;
            (
                scope.target(guard.trim_start_matches('!'))?,
                !guard.starts_with('!'),
                rest.trim(),
            )
        }
        None => (scope.constant(1), true, text),
    };
    let (opcode, operands) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    let opcode: Vec<_> = opcode.split('.').collect();
    let vector_first = operands.trim_start().starts_with('{');
    // A vector's elements become operands of their own.
    let operands = operands
        .split(',')
        .map(|operand| operand.trim_matches([' ', '\t', '\n', '{', '}']));
    let operands: Vec<_> = operands.filter(|operand| !operand.is_empty()).collect();
    Some(Instruction {
        guard,
        when,
        action: action(&opcode, &operands, vector_first, scope)?,
    })
}

fn action(
    opcode: &[&str],
    operands: &[&str],
    vector_first: bool,
    scope: &mut Scope,
) -> Option<Action> {
    Some(match (opcode, operands) {
        (["bra"] | ["bra", "uni"], [label]) => Action::Branch(*scope.labels.get(label)?),
        (["ret" | "exit"] | ["ret", "uni"], []) => Action::Exit,
        (["trap"], []) => Action::Trap,
        (["fence" | "membar", ..], []) => Action::Fence,
        (["nanosleep", "u32"], [_]) => Action::Sleep,
        (["bar" | "barrier", "sync"] | ["barrier", "sync", "aligned"], ["0"]) => {
            Action::Barrier(None)
        }
        (["bar" | "barrier", "red", how, ..], [result, "0", ballot]) => {
            Action::Barrier(Some(Vote {
                tally: match *how {
                    "and" => |yes, all| (yes == all).into(),
                    "or" => |yes, _| (yes > 0).into(),
                    "popc" => |yes, _| yes as u64,
                    _ => return None,
                },
                result: scope.target(result)?,
                ballot: scope.operand(ballot.trim_start_matches('!'))?,
                negated: ballot.starts_with('!'),
            }))
        }
        (
            ["mov", _],
            [
                to,
                "%globaltimer" | "%globaltimer_lo" | "%clock" | "%clock64",
            ],
        ) => Action::Time(scope.target(to)?),
        (["mov", "b64"], [low, high, from]) if vector_first => Action::Split(
            [scope.target(low)?, scope.target(high)?],
            scope.operand(from)?,
        ),
        (["mov", "b64"], [to, halves @ ..]) if halves.len() == 2 => {
            let join = |low, high, _| arithmetic::join(low as u32, high as u32);
            Action::Compute(join, scope.target(to)?, sources(halves, scope)?)
        }
        (["ld", modifiers @ ..], [targets @ .., address]) => {
            let access = access(modifiers, address, scope)?;
            let known = targets.iter().all(|target| scope.target(target).is_some());
            (known && targets.len() == access.elements.into()).then_some(())?;
            Action::Load(access, sources(targets, scope)?)
        }
        (["st", modifiers @ ..], [address, values @ ..]) => {
            let access = access(modifiers, address, scope)?;
            (values.len() == access.elements.into() && access.space != Space::Parameter)
                .then_some(())?;
            Action::Store(access, sources(values, scope)?)
        }
        (["atom", modifiers @ ..], [old, address, values @ ..]) => {
            atomic(modifiers, scope.target(old)?, address, values, scope)?
        }
        (["red", modifiers @ ..], [address, values @ ..]) => {
            atomic(modifiers, scope.scratch(), address, values, scope)?
        }
        (["discard", "global", "L2"] | ["discard", "L2"], [address, "128"]) => {
            Action::Discard(Access {
                elements: 128,
                ..access(&["b8"], address, scope)?
            })
        }
        (_, [to, from @ ..]) => {
            let function = arithmetic::function(opcode, from.len())?;
            Action::Compute(function, scope.target(to)?, sources(from, scope)?)
        }
        _ => return None,
    })
}

fn sources<const N: usize>(operands: &[&str], scope: &mut Scope) -> Option<[Register; N]> {
    let mut registers = [0; N];
    for (index, operand) in operands.iter().enumerate() {
        *registers.get_mut(index)? = scope.operand(operand)?;
    }
    Some(registers)
}

fn atomic(
    modifiers: &[&str],
    old: Register,
    address: &str,
    values: &[&str],
    scope: &mut Scope,
) -> Option<Action> {
    let [qualifiers @ .., operation, element] = modifiers else {
        return None;
    };
    let access = access(&[qualifiers, &[element]].concat(), address, scope)?;
    (access.bytes >= 4 && access.space != Space::Parameter).then_some(())?;
    let function = arithmetic::atomic(operation, element, values.len())?;
    Some(Action::Atomic(
        access,
        function,
        old,
        sources(values, scope)?,
    ))
}

fn access(modifiers: &[&str], address: &str, scope: &mut Scope) -> Option<Access> {
    let (element, modifiers) = modifiers.split_last()?;
    let address = address.strip_prefix('[')?.strip_suffix(']')?;
    let (base, offset) = address.split_once('+').unwrap_or((address, "0"));
    let mut access = Access {
        space: Space::Global,
        base: scope.operand(base.trim())?,
        offset: (immediate(offset.trim())? as i64).try_into().ok()?,
        bytes: element
            .get(1..)?
            .parse::<u8>()
            .ok()
            .filter(|bits| matches!(bits, 8 | 16 | 32 | 64))?
            / 8,
        elements: 1,
        signed: element.starts_with('s'),
        ordered: false,
    };
    for &modifier in modifiers {
        match modifier {
            "shared" => access.space = Space::Shared,
            "param" => access.space = Space::Parameter,
            "v2" => access.elements = 2,
            "v4" => access.elements = 4,
            "volatile" | "relaxed" | "acquire" | "release" | "acq_rel" | "cv" => {
                access.ordered = true
            }
            "global" | "weak" | "cta" | "gpu" | "sys" => {}
            "nc" | "ca" | "cg" | "cs" | "lu" | "wb" | "wt" => {}
            hint if hint.starts_with("L1::") || hint.starts_with("L2::") => {}
            _ => return None,
        }
    }
    Some(access)
}
