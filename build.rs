#[path = "build/exports.rs"]
mod exports;

use std::path::PathBuf;
use std::{env, fs, io};

const TABLE: &str = "src/calls/table.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={TABLE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    fs::write(
        out.join("exports.rs"),
        exports::generate(&fs::read_to_string(TABLE)?),
    )
}
