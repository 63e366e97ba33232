//! The table of functions against each installed `mpi.h`, and against `docs/calls.md`.

#[path = "../build/table.rs"]
#[expect(dead_code, reason = "handlers and flags only matter to the build")]
mod table;

use anyhow::{Context, Result, ensure};
use mpistage_harness::{ALL, Mpi, run};
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;
use std::fs;

const TABLE: &str = include_str!("../src/calls/table.txt");
const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/calls.md");

/// Each function's parameters.
type Prototypes = BTreeMap<String, Vec<String>>;

fn prototypes(mpi: &Mpi) -> Result<Prototypes> {
    let folder = tempfile::tempdir()?;
    let source = "#include <mpi.h>\n#ifdef OPEN_MPI\n#include <mpi-ext.h>\n#endif\n";
    fs::write(folder.path().join("all.c"), source)?;
    let mut compiler = mpi.compiler("mpicc");
    let preprocess = compiler.current_dir(&folder).args(["-E", "-P", "all.c"]);
    let text = run(preprocess, 60)?.success()?.stdout;
    let declarations = text.split(';').filter(|text| !text.contains("typedef"));
    let found: Prototypes = declarations.filter_map(prototype).collect();
    ensure!(found.len() > 300, "{}: too few functions", mpi.name);
    Ok(found)
}

fn prototype(declaration: &str) -> Option<(String, Vec<String>)> {
    let (name, open) = declaration.match_indices('(').find_map(|(open, _)| {
        let name = declaration[..open]
            .trim_end()
            .rsplit([' ', '\n', '*'])
            .next()?;
        (name.starts_with("MPI_") || name.starts_with("MPIX_")).then_some((name, open))
    })?;
    let parameters = declaration[open + 1..].split(')').next()?.split(',');
    let parameters = parameters.map(str::trim).filter(|text| *text != "void");
    Some((name.into(), parameters.map(String::from).collect()))
}

/// The names in the first column of the page's list of calls that are left alone.
fn left_alone() -> Result<Vec<String>> {
    let page = fs::read_to_string(PAGE)?;
    let mut sections = page.split("\n## ");
    let section = sections.find(|text| text.starts_with("Calls that are left alone"));
    let mut names = Vec::new();
    for row in section.context("the list is gone")?.lines() {
        if let ["", calls, reason, ""] = row.split('|').collect::<Vec<_>>()[..] {
            ensure!(!reason.trim().is_empty(), "no reason for{calls}");
            names.extend(calls.split('`').skip(1).step_by(2).map(String::from));
        }
    }
    Ok(names)
}

/// A name covers its large-count form, and may have one `*`.
fn covers(listed: &str, name: &str) -> bool {
    let name = name.strip_suffix("_c").unwrap_or(name);
    match listed.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == listed,
    }
}

/// The first way in which an export differs from its prototype.
fn difference(entry: &table::Entry, export: &table::Export, header: &Prototypes) -> Option<String> {
    let parameters = header.get(&export.name)?;
    if parameters.len() != export.arity {
        return Some(format!("has {} arguments", parameters.len()));
    }
    let narrow = header.get(export.name.strip_suffix("_c")?)?;
    let is_int = |text: &str| text.split([' ', '*']).any(|word| word == "int");
    let mut arguments = entry.arguments.iter().zip(narrow.iter().zip(parameters));
    arguments.find_map(|(argument, (narrow, wide))| {
        let widens = (is_int(narrow) && !is_int(wide)).then(|| match wide {
            _ if wide.ends_with("[]") => "Array",
            _ if wide.contains('*') => "Pointer",
            _ => "Scalar",
        });
        (widens != argument.wide).then(|| format!("has '{wide}' for '{narrow}'"))
    })
}

#[test]
fn every_function_with_a_buffer_is_handled_or_listed() -> Result<()> {
    let (entries, listed) = (table::parse(TABLE), left_alone()?);
    let exports = || {
        let each = entries.iter();
        each.flat_map(|entry| entry.exports.iter().map(move |export| (entry, export)))
    };
    let (mut faults, mut unhandled, mut declared) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
    for mpi in ALL.iter().copied().map(Mpi::named) {
        let header = prototypes(&mpi)?;
        for (entry, export) in exports() {
            if let Some(difference) = difference(entry, export, &header) {
                faults.push(format!("{}: {} {difference}", mpi.name, export.name));
            }
        }
        for (name, parameters) in header {
            let has_buffer = parameters.iter().any(|text| text.contains("void"));
            if has_buffer && exports().all(|(_, export)| export.name != name) {
                unhandled.insert(name.clone());
            }
            declared.insert(name);
        }
    }
    for name in &unhandled {
        if !listed.iter().any(|listed| covers(listed, name)) {
            faults.push(format!(
                "{name} is neither in the table nor in docs/calls.md"
            ));
        }
    }
    for listed in &listed {
        if !unhandled.iter().any(|name| covers(listed, name)) {
            faults.push(format!("docs/calls.md lists {listed} needlessly"));
        }
    }
    for (_, export) in exports().filter(|(_, export)| !declared.contains(&export.name)) {
        faults.push(format!("no MPI has {}", export.name));
    }
    ensure!(faults.is_empty(), "\n{}", faults.join("\n"));
    Ok(())
}

/// `UPDATE_DOCS=1 cargo test --test calls` writes the page.
#[test]
fn calls_page_is_current() -> Result<()> {
    const MARK: &str = "<!-- The rest is generated from src/calls/table.txt. -->\n";
    let page = fs::read_to_string(PAGE)?;
    let mut expected = format!("{}{MARK}", page.split_once(MARK).context("no mark")?.0);
    writeln!(expected, "\n| Chapter | Calls, less `MPI_` |\n|---|---|")?;
    for chapter in table::parse(TABLE).chunk_by(|a, b| a.chapter == b.chapter) {
        let exports = chapter.iter().flat_map(|entry| &entry.exports);
        let names: Vec<_> = exports
            .filter_map(|export| export.name.strip_prefix("MPI_"))
            .filter(|name| !name.ends_with("_c"))
            .collect();
        writeln!(
            expected,
            "| {} | `{}` |",
            chapter[0].chapter,
            names.join("`, `")
        )?;
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(PAGE, &expected)?;
    }
    ensure!(
        fs::read_to_string(PAGE)? == expected,
        "docs/calls.md is stale: run UPDATE_DOCS=1 cargo test --test calls"
    );
    Ok(())
}
