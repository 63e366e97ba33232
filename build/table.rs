//! Reads `src/calls/table.txt`, whose first lines give its syntax.

pub struct Entry {
    pub chapter: String,
    pub arguments: Vec<Argument>,
    pub flag: String,
    pub handler: String,
    pub exports: Vec<Export>,
}

pub struct Argument {
    pub name: String,
    /// A variant of `abi::Wide`.
    pub wide: Option<&'static str>,
}

/// One function, which also has a profiling name.
pub struct Export {
    pub name: String,
    /// A variant of `abi::Form`.
    pub form: &'static str,
    pub arity: usize,
}

pub fn parse(table: &str) -> Vec<Entry> {
    let lines: Vec<_> = table
        .lines()
        .filter(|line| !line.starts_with(';'))
        .collect();
    let text = lines.join("\n").replace("\n ", " ");
    let (mut entries, mut chapter) = (Vec::new(), "");
    for line in text.lines().filter(|line| !line.is_empty()) {
        match line.strip_prefix('[') {
            Some(title) => chapter = title.trim_end_matches(']'),
            None => {
                entries.push(entry(chapter, line).unwrap_or_else(|| panic!("bad entry: {line}")))
            }
        }
    }
    entries
}

fn entry(chapter: &str, line: &str) -> Option<Entry> {
    let (signature, handler) = line.split_once("=>")?;
    let (names, rest) = signature.split_once('(')?;
    let (arguments, flag) = rest.split_once(')')?;
    let arguments = arguments.split(',').map(str::trim);
    let arguments: Vec<_> = arguments
        .filter(|text| !text.is_empty())
        .map(argument)
        .collect();
    let forms = names
        .split_whitespace()
        .zip(["Blocking", "Nonblocking", "Persistent"]);
    let forms = forms.filter(|(name, _)| *name != "-");
    let flag = ["syncs", "learns", ""]
        .into_iter()
        .find(|known| *known == flag.trim())?;
    Some(Entry {
        chapter: chapter.into(),
        exports: forms
            .flat_map(|(name, form)| exports(name, form, &arguments))
            .collect(),
        arguments,
        flag: flag.into(),
        handler: handler.into(),
    })
}

fn argument(text: &str) -> Argument {
    let wide = text.starts_with('#').then(|| match text {
        _ if text.starts_with("#*") => "Pointer",
        _ if text.ends_with("[]") => "Array",
        _ => "Scalar",
    });
    Argument {
        name: text.trim_matches(['#', '*', '[', ']']).into(),
        wide,
    }
}

fn exports(name: &str, form: &'static str, arguments: &[Argument]) -> Vec<Export> {
    let (has_info, name) = (name.ends_with("+info"), name.trim_end_matches("+info"));
    let has_status = arguments.last().is_some_and(|last| last.name == "status");
    let adds_request = form != "Blocking" && !has_status;
    let arity = arguments.len() + usize::from(adds_request) + usize::from(has_info);
    let widens = arguments.iter().any(|argument| argument.wide.is_some());
    let names = [
        Some(format!("MPI_{name}")),
        has_info.then(|| format!("MPIX_{name}")),
        widens.then(|| format!("MPI_{name}_c")),
    ];
    let export = |name| Export { name, form, arity };
    names.into_iter().flatten().map(export).collect()
}
