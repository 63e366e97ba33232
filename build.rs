#[path = "build/exports.rs"]
mod exports;
#[path = "build/table.rs"]
mod table;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{env, fs, io};

const TABLE: &str = "src/calls/table.txt";

fn main() -> io::Result<()> {
    println!("cargo::rerun-if-changed={TABLE}");
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));

    // A preloaded libgcc_s would enter every process, and hide a program's own newer one.
    println!("cargo::rustc-link-lib=static:-bundle=gcc_eh");

    // The directory differs between versions and sources that share a target directory.
    let mut build = DefaultHasher::new();
    out.hash(&mut build);
    println!("cargo::rustc-env=BUILD_HASH={:016x}", build.finish());

    fs::write(
        out.join("exports.rs"),
        exports::generate(&fs::read_to_string(TABLE)?),
    )
}
