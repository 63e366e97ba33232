//! Turns the table's entries into the exported functions.

use crate::table::{self, Entry, Export};
use std::fmt::{Result, Write};

/// The Rust source for the table's text.
pub fn generate(table: &str) -> String {
    let mut source = String::new();
    for entry in table::parse(table) {
        write_entry(&mut source, &entry).expect("a String takes any text");
    }
    source
}

fn write_entry(out: &mut String, entry: &Entry) -> Result {
    let handler = format!("handle_{}", entry.exports[0].name);
    writeln!(out, "// {}", entry.chapter)?;
    writeln!(out, "fn {handler}(call: Call) -> Result<()> {{")?;
    for (position, argument) in entry.arguments.iter().enumerate() {
        writeln!(out, "    const {}: Arg = Arg({position});", argument.name)?;
    }
    writeln!(out, "    {}\n}}", entry.handler)?;
    let mut exports = entry.exports.iter();
    exports.try_for_each(|export| write_function(out, entry, export, &handler))
}

fn scope(entry: &Entry) -> String {
    let scopes = [("comm", "Comm"), ("win", "Window"), ("fh", "File")];
    let find = |(name, scope)| {
        let at = entry.arguments.iter().position(|own| own.name == name)?;
        Some(format!("{scope}(Arg({at}))"))
    };
    scopes.into_iter().find_map(find).unwrap_or("World".into())
}

fn narrow(entry: &Entry, export: &Export) -> String {
    let Some(narrow) = export.name.strip_suffix("_c") else {
        return "None".into();
    };
    let positions = entry.arguments.iter().enumerate();
    let widened: Vec<_> = positions
        .filter_map(|(at, argument)| Some(format!("(Arg({at}), Wide::{})", argument.wide?)))
        .collect();
    format!("Some((&{narrow}_ENTRY, &[{}]))", widened.join(", "))
}

fn write_function(out: &mut String, entry: &Entry, export: &Export, handler: &str) -> Result {
    let Export { name, form, arity } = export;
    writeln!(
        out,
        "static {name}_ENTRY: Function = Function {{ real: Symbol::new(\"P{name}\\0\"), \
         form: Form::{form}, scope: Scope::{}, learns: {}, tells: {}, narrow: {} }};",
        scope(entry),
        !entry.flag.is_empty(),
        entry.flag == "syncs",
        narrow(entry, export),
    )?;
    let words: Vec<_> = (0..*arity).map(|at| format!("w{at}")).collect();
    let parameters: Vec<_> = words.iter().map(|word| format!("{word}: usize")).collect();
    for prefix in ["", "P"] {
        writeln!(
            out,
            "#[unsafe(no_mangle)]\n\
             pub unsafe extern \"C-unwind\" fn {prefix}{name}({}) -> c_int {{\n    \
             // SAFETY: the application's own arguments.\n    \
             unsafe {{ enter(&{name}_ENTRY, &[{}], {handler}) }}\n}}",
            parameters.join(", "),
            words.join(", "),
        )?;
    }
    Ok(())
}
