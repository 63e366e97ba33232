//! After `cargo update`, the older library stays in the target directory. It differs from the newer
//! only in the metadata that cargo gives to rustc, and the command must not carry it.

use std::fs;
use std::path::Path;
use std::process::Command;

const PRINT_MARKS: &str = r#"fn main() { print!("{:?}", identity::marks()) }"#;

fn rustc(directory: &Path, source: &str, flags: &str) {
    let mut rustc = Command::new("rustc");
    rustc.current_dir(directory).env("BUILD_HASH", "same");
    rustc
        .args(["--edition=2024", source])
        .args(flags.split(' '));
    assert!(rustc.status().unwrap().success());
}

#[test]
fn a_build_with_other_dependencies_lacks_a_mark() {
    let folder = tempfile::tempdir().unwrap();
    let folder = folder.path();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/src/report/identity.rs");
    for build in ["older", "newer"] {
        let flags = format!("-O --crate-type=cdylib,rlib -Cmetadata={build} --out-dir={build}");
        rustc(folder, source, &flags);
    }
    fs::write(folder.join("marks.rs"), PRINT_MARKS).unwrap();
    rustc(
        folder,
        "marks.rs",
        "--extern=identity=newer/libidentity.rlib",
    );
    let printed = Command::new(folder.join("marks")).output().unwrap().stdout;
    let [_, mark]: [Vec<u8>; 2] = serde_json::from_slice(&printed).unwrap();

    let is_marked = |build| {
        let file = fs::read(folder.join(build).join("libidentity.so")).unwrap();
        memchr::memmem::find(&file, &mark).is_some()
    };
    assert!(is_marked("newer"));
    assert!(!is_marked("older"));
}
