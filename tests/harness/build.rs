//! Makes every file in `src/cases` a group of cases, so that adding one needs no other edit.

use std::{env, fs, path::Path};

fn main() -> std::io::Result<()> {
    println!("cargo::rerun-if-changed=src/cases");
    let mut files = Vec::new();
    for entry in fs::read_dir("src/cases")? {
        files.push(entry?.path().canonicalize()?);
    }
    files.retain(|file| file.extension().is_some_and(|extension| extension == "rs"));
    files.sort();

    let (mut modules, mut calls) = (String::new(), String::new());
    for file in files {
        let name = file.file_stem().expect("a file has a name").display();
        modules += &format!("#[path = {file:?}] pub mod {name};\n");
        calls += &format!("suite.group(\"{name}\", {name}::cases);\n");
    }
    let code = format!("{modules}pub fn register(suite: &mut crate::Suite) {{\n{calls}}}\n");
    let out = env::var_os("OUT_DIR").expect("cargo sets OUT_DIR");
    fs::write(Path::new(&out).join("cases.rs"), code)
}
