//! Finds the `libmpistage.so` that belongs to this command.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};

pub const NAME: &str = "libmpistage.so";

/// An absolute path: beside the command as in a build, or in its prefix as after an install.
pub fn path() -> Result<PathBuf> {
    let command = env::current_exe().context("cannot find this command's own file")?;
    let directory = command.parent().unwrap_or(&command);
    let prefix = directory.parent().unwrap_or(directory);
    [directory.join(NAME), prefix.join("lib").join(NAME)]
        .into_iter()
        .find(|path| path.is_file())
        .with_context(|| format!("{NAME} is missing"))
}
