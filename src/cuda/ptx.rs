//! A small builder of PTX text: it hands out registers and labels, and structures the branches.
//!
//! `op!(k, "add.u64", a, 4)` computes into a new register, and `emit!(k, "st.global.u64", a.at(8), b)`
//! writes any instruction as it stands. Floating-point values live in the untyped registers too.

use std::fmt::{self, Display, Write};

/// The oldest architecture that has every feature that the kernels use on a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Sm35,
    Sm50,
    /// Adds scoped fences and acquiring loads.
    Sm70,
    /// Adds `discard`.
    Sm80,
}

impl Target {
    pub const ALL: [Target; 4] = [Target::Sm35, Target::Sm50, Target::Sm70, Target::Sm80];

    pub(super) fn for_capability(major: u32) -> Target {
        match major {
            3 => Target::Sm35,
            7 => Target::Sm70,
            8.. => Target::Sm80,
            _ => Target::Sm50,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Target::Sm35 => "sm_35",
            Target::Sm50 => "sm_50",
            Target::Sm70 => "sm_70",
            Target::Sm80 => "sm_80",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Pred,
    B32,
    B64,
}

impl Class {
    const ALL: [Class; 3] = [Class::Pred, Class::B32, Class::B64];

    fn prefix(self) -> &'static str {
        ["%p", "%r", "%d"][self as usize]
    }

    fn type_name(self) -> &'static str {
        ["pred", "b32", "b64"][self as usize]
    }

    /// Of an instruction's result, whose type is the first one in the opcode.
    fn of_result(opcode: &str) -> Class {
        let is_wide = |part: &str| match part.get(1..) {
            Some("8" | "16" | "32") => Some(false),
            Some("64") => Some(true),
            _ => None,
        };
        if opcode.starts_with("setp") || opcode.ends_with(".pred") {
            Class::Pred
        } else if opcode.contains(".wide") || opcode.split('.').find_map(is_wide) == Some(true) {
            Class::B64
        } else {
            Class::B32
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reg(Class, u32);

impl Display for Reg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.0.prefix(), self.1)
    }
}

impl Reg {
    /// The memory operand `offset` bytes past this address.
    pub fn at(self, offset: usize) -> String {
        if offset == 0 {
            format!("[{self}]")
        } else {
            format!("[{self}+{offset}]")
        }
    }

    /// The opposite of this predicate, as a guard.
    pub fn negated(self) -> String {
        format!("!{self}")
    }
}

/// The operand of a vector load or store, or of a `mov` that splits or joins a register.
pub fn vector(registers: &[Reg]) -> String {
    format!(
        "{{{}}}",
        registers
            .iter()
            .map(Reg::to_string)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

#[derive(Clone, Copy, Debug)]
pub struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "L{}", self.0)
    }
}

/// Emits an instruction that computes a new register, and returns that.
macro_rules! op {
    ($ptx:expr, $opcode:expr $(, $operand:expr)* $(,)?) => {{
        let operands = [$($operand.to_string()),*];
        $ptx.compute(&$opcode, &operands)
    }};
}

/// Emits an instruction with these operands.
macro_rules! emit {
    ($ptx:expr, $opcode:expr $(, $operand:expr)* $(,)?) => {{
        let operands = [$($operand.to_string()),*];
        $ptx.instruction(&$opcode, &operands)
    }};
}

pub(crate) use {emit, op};

pub struct Ptx {
    pub target: Target,
    registers: [u32; 3],
    labels: u32,
    parameters: u32,
    shared_bytes: usize,
    bounds: String,
    guard: String,
    body: String,
}

impl Ptx {
    pub(super) fn new(target: Target) -> Ptx {
        Ptx {
            target,
            registers: [0; 3],
            labels: 0,
            parameters: 0,
            shared_bytes: 0,
            bounds: String::new(),
            guard: String::new(),
            body: String::new(),
        }
    }

    pub fn reg(&mut self, class: Class) -> Reg {
        self.registers[class as usize] += 1;
        Reg(class, self.registers[class as usize] - 1)
    }

    /// Declares the next parameter, of 64 bits like all, and loads it.
    pub fn parameter(&mut self) -> Reg {
        self.parameters += 1;
        op!(self, "ld.param.u64", format!("[p{}]", self.parameters - 1))
    }

    /// Declares the kernel's one piece of shared memory, and returns its address.
    pub fn shared(&mut self, bytes: usize) -> Reg {
        self.shared_bytes = bytes;
        op!(self, "mov.u32", "shared")
    }

    /// Has the compiler leave registers for this many blocks of this size on a multiprocessor.
    pub fn launch_bounds(&mut self, threads: usize, blocks: usize) {
        self.bounds = format!(".maxntid {threads}, 1, 1\n.minnctapersm {blocks}\n");
    }

    pub fn compute(&mut self, opcode: &str, operands: &[String]) -> Reg {
        let result = self.reg(Class::of_result(opcode));
        self.instruction(opcode, &[&[result.to_string()], operands].concat());
        result
    }

    pub fn instruction(&mut self, opcode: &str, operands: &[String]) {
        let line = format!("{}{opcode} {}", self.guard, operands.join(", "));
        let _ = writeln!(self.body, "    {};", line.trim_end());
    }

    pub fn label(&mut self) -> Label {
        self.labels += 1;
        Label(self.labels - 1)
    }

    pub fn place(&mut self, label: Label) {
        let _ = writeln!(self.body, "{label}:");
    }

    pub fn jump(&mut self, to: Label) {
        emit!(self, "bra", to);
    }

    pub fn jump_if(&mut self, predicate: impl Display, to: Label) {
        self.guarded(predicate, |k| k.jump(to));
    }

    /// Predicates each instruction of `body`, with no branch. It does not nest.
    pub fn guarded<T>(&mut self, predicate: impl Display, body: impl FnOnce(&mut Ptx) -> T) -> T {
        self.guard = format!("@{predicate} ");
        let result = body(self);
        self.guard.clear();
        result
    }

    pub fn when(&mut self, predicate: Reg, body: impl FnOnce(&mut Ptx)) {
        let end = self.label();
        self.jump_if(predicate.negated(), end);
        body(self);
        self.place(end);
    }

    /// Repeats `body` until it jumps to the label that it is given.
    pub fn repeat(&mut self, body: impl FnOnce(&mut Ptx, Label)) {
        let (start, end) = (self.label(), self.label());
        self.place(start);
        body(self, end);
        self.jump(start);
        self.place(end);
    }

    pub(super) fn module(self, name: &str) -> String {
        // PTX 7.4 came with CUDA 11.4, the oldest driver supported.
        let mut text = format!(
            ".version 7.4\n.target {}\n.address_size 64\n\n",
            self.target.name()
        );
        let parameters: Vec<_> = (0..self.parameters)
            .map(|index| format!(".param .u64 p{index}"))
            .collect();
        let _ = write!(
            text,
            ".visible .entry {name}({})\n{}{{\n",
            parameters.join(", "),
            self.bounds
        );
        for class in Class::ALL {
            let count = self.registers[class as usize].max(1);
            let _ = writeln!(
                text,
                "    .reg .{} {}<{count}>;",
                class.type_name(),
                class.prefix()
            );
        }
        if self.shared_bytes > 0 {
            let _ = writeln!(
                text,
                "    .shared .align 8 .b8 shared[{}];",
                self.shared_bytes
            );
        }
        text + &self.body + "    ret;\n}\n"
    }
}
