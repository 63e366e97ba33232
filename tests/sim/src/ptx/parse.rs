//! From the text of a module to its kernels.

use super::compact::compact;
use super::decode::decode;
use super::{Action, GEOMETRY, Instruction, Kernel, Register};
use crate::memory::GARBAGE;
use std::collections::HashMap;
use std::ops::Range;

pub struct Module {
    /// 7.4 is 74.
    pub version: u32,
    pub kernels: Vec<Kernel>,
}

/// The error names the statement that the interpreter does not know.
pub fn parse(text: &str) -> Result<Module, String> {
    let lines = text
        .lines()
        .map(|line| line.split("//").next().unwrap_or_default());
    let text = lines.collect::<Vec<_>>().join("\n");
    let mut entries = text.split(".entry");
    let header = entries.next().unwrap_or_default();
    let version = after(header, ".version").and_then(|number| number.replace('.', "").parse().ok());
    if let Some((declaration, _)) = header.split_once(';') {
        return Err(format!(
            "unknown PTX outside a kernel: `{}`",
            declaration.trim()
        ));
    }
    Ok(Module {
        version: version.ok_or("the PTX has no .version")?,
        kernels: entries.map(kernel).collect::<Result<_, _>>()?,
    })
}

fn after<'a>(text: &'a str, directive: &str) -> Option<&'a str> {
    text.split_once(directive)?
        .1
        .split([' ', '\t', '\n', ','])
        .find(|word| !word.is_empty())
}

/// The names that a kernel's instructions can use.
#[derive(Default)]
pub struct Scope<'a> {
    pub labels: HashMap<&'a str, u32>,
    names: HashMap<String, Register>,
    constants: HashMap<u64, Register>,
    values: Vec<u64>,
}

impl Scope<'_> {
    fn declare(&mut self, name: String, value: u64) {
        self.names.insert(name, self.values.len() as Register);
        self.values.push(value);
    }

    /// A register for a result that nobody reads.
    pub fn scratch(&mut self) -> Register {
        self.values.push(0);
        self.values.len() as Register - 1
    }

    pub fn constant(&mut self, value: u64) -> Register {
        *self.constants.entry(value).or_insert_with(|| {
            self.values.push(value);
            self.values.len() as Register - 1
        })
    }

    /// A register, an immediate, or the address of a variable.
    pub fn operand(&mut self, text: &str) -> Option<Register> {
        match self.names.get(text) {
            Some(&register) => Some(register),
            None => Some(self.constant(immediate(text)?)),
        }
    }

    pub fn target(&self, text: &str) -> Option<Register> {
        self.names.get(text).copied()
    }

    fn declare_registers(&mut self, declaration: &str) -> Option<()> {
        let garbage = u64::from_ne_bytes([GARBAGE; 8]);
        let words = declaration.split([' ', '\t', ',']);
        for name in words.filter(|word| !word.is_empty() && !word.starts_with('.')) {
            let Some((prefix, count)) = name.split_once('<') else {
                self.declare(name.to_owned(), garbage);
                continue;
            };
            for number in 0..count.strip_suffix('>')?.parse::<u32>().ok()? {
                self.declare(format!("{prefix}{number}"), garbage);
            }
        }
        Some(())
    }

    /// Places `.param .u64 name` or `.shared .align 8 .b8 name[64]` at or after `end`.
    fn declare_variable(&mut self, declaration: &str, end: usize) -> Option<Range<usize>> {
        let words: Vec<_> = declaration.split_whitespace().collect();
        let element = words.iter().find_map(|word| {
            word.get(2..)?
                .parse::<usize>()
                .ok()
                .filter(|_| word.starts_with('.'))
        })? / 8;
        let last = words.last()?;
        let (name, count) = last.split_once('[').unwrap_or((last, "1]"));
        let count: usize = count.strip_suffix(']')?.parse().ok()?;
        let alignment =
            after(declaration, ".align").map_or(Some(element), |text| text.parse().ok())?;
        let start = end.checked_next_multiple_of(alignment)?;
        self.declare(name.to_owned(), start as u64);
        Some(start..start + element * count)
    }
}

pub fn immediate(text: &str) -> Option<u64> {
    if let Some(magnitude) = text.strip_prefix('-') {
        return immediate(magnitude).map(u64::wrapping_neg);
    }
    let text = text.trim_end_matches('U');
    match text.split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", digits)) => {
            u64::from_str_radix(digits, 16).ok()
        }
        _ => text.parse().ok(),
    }
}

fn kernel(text: &str) -> Result<Kernel, String> {
    let parts = || {
        let (name, rest) = text.split_once('(')?;
        let (parameters, rest) = rest.split_once(')')?;
        let (directives, rest) = rest.split_once('{')?;
        Some((
            name.trim(),
            parameters,
            directives,
            rest.rsplit_once('}')?.0,
        ))
    };
    let (name, declarations, directives, body) = parts().ok_or("a malformed PTX .entry")?;
    let unknown = |statement: &str| format!("unknown PTX in kernel {name}: `{}`", statement.trim());

    let mut scope = Scope::default();
    for special in GEOMETRY {
        for axis in ["x", "y", "z"] {
            scope.declare(format!("{special}.{axis}"), 0);
        }
    }
    let mut parameters: Vec<Range<usize>> = Vec::new();
    for declaration in declarations
        .split(',')
        .filter(|text| !text.trim().is_empty())
    {
        let end = parameters.last().map_or(0, |last| last.end);
        parameters.push(
            scope
                .declare_variable(declaration, end)
                .ok_or_else(|| unknown(declaration))?,
        );
    }

    let mut shared_bytes = 0;
    let mut source = Vec::new();
    for statement in body.split(';') {
        let mut statement = statement.trim();
        while let Some((label, rest)) = statement
            .split_once(':')
            .filter(|(label, _)| !label.contains('.'))
        {
            scope.labels.insert(label, source.len() as u32);
            statement = rest.trim();
        }
        match statement.split_whitespace().next() {
            None | Some(".pragma") => {}
            Some(".reg") => scope
                .declare_registers(statement)
                .ok_or_else(|| unknown(statement))?,
            Some(".shared") => {
                let placed = scope.declare_variable(statement, shared_bytes);
                shared_bytes = placed.ok_or_else(|| unknown(statement))?.end;
            }
            Some(_) => source.push(statement.to_owned()),
        }
    }
    let decoded = source
        .iter()
        .map(|text| decode(text, &mut scope).ok_or_else(|| unknown(text)));
    let mut code = decoded.collect::<Result<Vec<_>, _>>()?;
    let always = scope.constant(1);
    code.push(Instruction {
        guard: always,
        when: true,
        action: Action::Exit,
    });

    let limits = directives
        .split_once(".maxntid")
        .and_then(|(_, rest)| rest.split('.').next());
    let limits = limits
        .unwrap_or("1024")
        .split(',')
        .map(|limit| limit.trim().parse::<u32>());
    Ok(Kernel {
        name: name.to_owned(),
        parameters,
        max_threads: limits
            .product::<Result<_, _>>()
            .map_err(|_| unknown(directives))?,
        shared_bytes,
        registers: compact(&mut code, &scope.values, always),
        code,
        source,
    })
}
