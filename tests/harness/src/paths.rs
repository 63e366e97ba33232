//! Where the things under test are.

use std::env;
use std::path::{Path, PathBuf};

/// The checkout.
pub fn root() -> &'static Path {
    let harness = Path::new(env!("CARGO_MANIFEST_DIR"));
    harness
        .ancestors()
        .nth(2)
        .expect("the harness is in tests/")
}

/// The harness's own folder: `target/<profile>`, or a test pack.
pub fn built() -> PathBuf {
    let mut path = env::current_exe().expect("the harness has a path");
    path.pop();
    path
}

pub fn library() -> PathBuf {
    built().join("libmpistage.so")
}

/// The `mpistage` command.
pub fn command() -> PathBuf {
    built().join("mpistage")
}

/// The folder with the simulated `libcuda.so.1`.
pub fn sim() -> PathBuf {
    root().join("target/sim")
}

/// Compiled test programs.
pub fn programs() -> PathBuf {
    built().join("programs")
}

/// One of the environments that `tests/setup` installs.
pub fn installed(name: &str) -> PathBuf {
    let home = env::home_dir().expect("the user has a home directory");
    home.join(".cache/mpistage-test").join(name)
}
