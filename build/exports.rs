//! Turns `src/calls/table.txt` into the exported functions.

use std::fmt::Write;

const FORMS: [&str; 3] = ["Blocking", "Nonblocking", "Persistent"];

struct Entry<'a> {
    chapter: &'a str,
    names: Vec<&'a str>,
    arguments: Vec<Argument<'a>>,
    synchronises: bool,
    handler: &'a str,
}

#[derive(Clone, Copy)]
struct Argument<'a> {
    name: &'a str,
    wide: Option<&'static str>,
}

/// The Rust source for the table's text.
pub fn generate(table: &str) -> String {
    let lines: Vec<_> = table
        .lines()
        .filter(|line| !line.starts_with(';'))
        .collect();
    let text = lines.join("\n").replace("\n ", " ");
    let (mut source, mut chapter) = (String::new(), "");
    for line in text.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix('[') {
            Some(title) => chapter = title.trim_end_matches(']'),
            None => {
                let entry = parse(chapter, line).unwrap_or_else(|| panic!("bad entry: {line}"));
                entry.write(&mut source).expect("a String takes any text");
            }
        }
    }
    source
}

fn parse<'a>(chapter: &'a str, line: &'a str) -> Option<Entry<'a>> {
    let (signature, handler) = line.split_once("=>")?;
    let (names, rest) = signature.split_once('(')?;
    let (arguments, flags) = rest.split_once(')')?;
    let arguments = arguments
        .split(',')
        .map(str::trim)
        .filter(|text| !text.is_empty());
    Some(Entry {
        chapter,
        names: names.split_whitespace().collect(),
        arguments: arguments.map(parse_argument).collect(),
        synchronises: match flags.trim() {
            "syncs" => true,
            "" => false,
            _ => return None,
        },
        handler,
    })
}

fn parse_argument(text: &str) -> Argument<'_> {
    let wide = text.starts_with('#').then(|| match text {
        _ if text.starts_with("#*") => "Pointer",
        _ if text.ends_with("[]") => "Array",
        _ => "Scalar",
    });
    Argument {
        name: text.trim_matches(['#', '*', '[', ']']),
        wide,
    }
}

impl Entry<'_> {
    fn write(&self, out: &mut String) -> std::fmt::Result {
        let first = self
            .names
            .iter()
            .find(|name| **name != "-")
            .expect("an entry has a name");
        let handler = format!("handle_{first}").replace("+info", "");
        writeln!(
            out,
            "// {}\nfn {handler}(call: Call) -> Result<()> {{",
            self.chapter
        )?;
        for (position, argument) in self.arguments.iter().enumerate() {
            writeln!(out, "    const {}: Arg = Arg({position});", argument.name)?;
        }
        writeln!(out, "    {}\n}}", self.handler)?;

        let positions = self.arguments.iter().enumerate();
        let widened: Vec<_> = positions
            .filter_map(|(at, argument)| Some(format!("(Arg({at}), Wide::{})", argument.wide?)))
            .collect();
        for (name, form) in self
            .names
            .iter()
            .zip(FORMS)
            .filter(|(name, _)| **name != "-")
        {
            let arity = self.arity(form) + usize::from(name.ends_with("+info"));
            let prefixes = match name.ends_with("+info") {
                true => &["MPI", "MPIX"][..],
                false => &["MPI"],
            };
            let name = name.trim_end_matches("+info");
            for prefix in prefixes {
                let name = format!("{prefix}_{name}");
                self.write_function(out, &name, form, arity, &handler, "None")?;
            }
            if !widened.is_empty() {
                let narrow = format!("Some((&MPI_{name}_ENTRY, &[{}]))", widened.join(", "));
                let name = format!("MPI_{name}_c");
                self.write_function(out, &name, form, arity, &handler, &narrow)?;
            }
        }
        Ok(())
    }

    fn arity(&self, form: &str) -> usize {
        let has_status = self
            .arguments
            .last()
            .is_some_and(|last| last.name == "status");
        self.arguments.len() + usize::from(form != "Blocking" && !has_status)
    }

    fn scope(&self) -> String {
        let scopes = [("comm", "Comm"), ("win", "Window"), ("fh", "File")];
        let find = |(name, scope)| {
            let at = self
                .arguments
                .iter()
                .position(|argument| argument.name == name)?;
            Some(format!("{scope}(Arg({at}))"))
        };
        scopes.into_iter().find_map(find).unwrap_or("World".into())
    }

    fn write_function(
        &self,
        out: &mut String,
        name: &str,
        form: &str,
        arity: usize,
        handler: &str,
        narrow: &str,
    ) -> std::fmt::Result {
        writeln!(
            out,
            "static {name}_ENTRY: Function = Function {{ real: Symbol::new(\"P{name}\\0\"), \
             form: Form::{form}, scope: Scope::{}, synchronises: {}, narrow: {narrow} }};",
            self.scope(),
            self.synchronises,
        )?;
        let words: Vec<_> = (0..arity).map(|at| format!("w{at}")).collect();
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
}
