//! Runs a command under a timeout, and leaves none of its descendants behind.

use crate::Outcome;
use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use std::fs::{self, File};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};
use tempfile::TempDir;
use wait_timeout::ChildExt;

const GRACE: Duration = Duration::from_secs(2);

/// Runs any command, for at most `seconds`.
pub fn run(command: &mut Command, seconds: u64) -> Result<Outcome> {
    run_in(scratch()?, command, seconds)
}

pub(crate) fn scratch() -> Result<TempDir> {
    Ok(TempDir::with_prefix("mpistage-test-")?)
}

pub(crate) fn run_in(dir: TempDir, command: &mut Command, seconds: u64) -> Result<Outcome> {
    let line = command_line(command);
    // Launchers put ranks in sessions of their own, so descendants are known by this variable.
    let marker = format!("TEST_JOB={}", dir.path().display());
    let (stdout, stderr) = (dir.path().join("stdout"), dir.path().join("stderr"));
    let append = |path| File::options().create(true).append(true).open(path);
    command.env("TEST_JOB", dir.path()).stdin(Stdio::null());
    command.stdout(append(&stdout)?).stderr(append(&stderr)?);

    let mut child = command
        .spawn()
        .with_context(|| format!("cannot start {line}"))?;
    let status = child.wait_timeout(Duration::from_secs(seconds))?;
    if status.is_none() {
        // A launcher that is asked first removes its shared-memory files.
        kill_process(Pid::from_child(&child), Signal::TERM)?;
        child.wait_timeout(GRACE)?;
        child.kill()?;
        child.wait()?;
    }
    let left_behind = end_descendants(&marker)?;
    let text = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok(Outcome {
        command: line,
        status,
        stdout: text(stdout)?,
        stderr: text(stderr)?,
        left_behind,
        dir,
    })
}

/// Kills the marked processes that do not end by themselves, and counts them.
fn end_descendants(marker: &str) -> Result<usize> {
    let deadline = Instant::now() + GRACE;
    loop {
        let alive = marked(marker)?;
        if alive.is_empty() || Instant::now() > deadline {
            return Ok(alive
                .into_iter()
                .filter(|&pid| kill_process(pid, Signal::KILL).is_ok())
                .count());
        }
        sleep(Duration::from_millis(10));
    }
}

fn marked(marker: &str) -> Result<Vec<Pid>> {
    let pid_if_marked = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == marker.as_bytes())
            .then_some(pid)
    };
    Ok(fs::read_dir("/proc")?
        .flatten()
        .filter_map(pid_if_marked)
        .collect())
}

/// The command as one would type it.
fn command_line(command: &Command) -> String {
    let settings = command
        .get_envs()
        .filter_map(|(name, value)| Some(format!("{}={}", name.display(), value?.display())));
    let words = [command.get_program()]
        .into_iter()
        .chain(command.get_args());
    let words = words.map(|word| word.display().to_string());
    shell_words::join(["env".to_owned()].into_iter().chain(settings).chain(words))
}
