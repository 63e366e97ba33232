//! One probe's job: started through the launcher, watched, and ended with nothing left behind.

use std::collections::VecDeque;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};

use super::protocol::Event;

/// Launchers put ranks in sessions of their own, so a job's processes are known by this variable.
const MARK: &str = "DOCTOR_JOB";
/// For a launcher to end its ranks and remove their files.
pub const GRACE: Duration = Duration::from_secs(3);
/// A launch may take this many times as long as a step.
const START_FACTOR: u32 = 4;
const POLL: Duration = Duration::from_millis(10);
const KEPT_LINES: usize = 30;
const LONGEST_LINE: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum End {
    Success,
    Failure,
    /// A rank has said why it cannot go on.
    Told,
    Silent,
    OutOfTime,
}

pub struct Transcript {
    pub events: Vec<Event>,
    /// The first and the last of what the launcher and the MPI printed.
    pub output: VecDeque<String>,
    pub end: End,
}

impl Transcript {
    /// Whether any rank got as far as `MPI_Init`.
    pub fn has_started(&self) -> bool {
        let is_trouble = |event: &Event| matches!(event, Event::NoGpu(_) | Event::NoMpi(_));
        !self.events.is_empty() && !self.events.iter().any(is_trouble)
    }

    /// Takes a line in, and says whether it was news from a rank.
    fn note(&mut self, line: String) -> bool {
        let Some(event) = Event::parse(&line) else {
            if line.chars().any(char::is_alphanumeric) {
                self.output
                    .push_back(line.trim_end().replace(char::is_control, " "));
            }
            if self.output.len() > KEPT_LINES {
                self.output.remove(KEPT_LINES / 2);
            }
            return false;
        };
        use Event::{Fault, NoGpu, NoMpi, Unable};
        if matches!(event, Fault(_) | Unable(_) | NoGpu(_) | NoMpi(_)) {
            self.end = End::Told;
        }
        self.events.push(event);
        true
    }
}

/// Runs `words` until they end, are silent for `patience`, or reach the deadline.
pub fn run(words: &[OsString], patience: Duration, deadline: Instant) -> Result<Transcript> {
    static JOBS: AtomicUsize = AtomicUsize::new(0);
    let mark = format!("{}-{}", std::process::id(), JOBS.fetch_add(1, Relaxed));
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .env(MARK, &mark)
        .stdin(Stdio::null());
    // Without it Slurm makes each step wait for the one before.
    command.env("SLURM_OVERLAP", "1");
    // SAFETY: one system call. If doctor is killed, the launcher ends its job.
    unsafe {
        command.pre_exec(|| {
            Ok(rustix::process::set_parent_process_death_signal(Some(
                Signal::TERM,
            ))?)
        });
    }
    let started = command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn();
    let mut child = started.with_context(|| format!("cannot run {}", words[0].display()))?;

    let (sender, lines) = mpsc::channel();
    forward(child.stdout.take(), sender.clone());
    forward(child.stderr.take(), sender);
    let watched = watch(&mut child, &lines, patience, deadline);
    stop(&mut child, &format!("{MARK}={mark}"))?;
    let mut transcript = watched?;
    // What a rank says once it is being ended is no finding. A stray process may hold the pipes open.
    if matches!(transcript.end, End::Success | End::Failure | End::Told) {
        let until = Instant::now() + Duration::from_secs(1);
        while let Ok(line) = lines.recv_timeout(until.saturating_duration_since(Instant::now())) {
            transcript.note(line);
        }
    }
    Ok(transcript)
}

fn forward(pipe: Option<impl Read + Send + 'static>, lines: Sender<String>) {
    let Some(mut pipe) = pipe.map(BufReader::new) else {
        return;
    };
    thread::spawn(move || {
        let mut line = Vec::new();
        while let Ok(1..) = (&mut pipe).take(LONGEST_LINE).read_until(b'\n', &mut line) {
            let _ = lines.send(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    });
}

fn watch(
    child: &mut Child,
    lines: &Receiver<String>,
    patience: Duration,
    deadline: Instant,
) -> io::Result<Transcript> {
    let mut transcript = Transcript {
        events: Vec::new(),
        output: VecDeque::new(),
        end: End::Success,
    };
    let mut due = Instant::now() + START_FACTOR * patience;
    while transcript.end == End::Success {
        match lines.recv_timeout(POLL) {
            Ok(line) => {
                if transcript.note(line) {
                    let is_starting = matches!(transcript.events.last(), Some(Event::Starting));
                    due = Instant::now() + patience * if is_starting { START_FACTOR } else { 1 };
                }
            }
            Err(RecvTimeoutError::Disconnected) => thread::sleep(POLL),
            Err(RecvTimeoutError::Timeout) => {}
        }
        if let Some(status) = child.try_wait()? {
            if !status.success() && transcript.end == End::Success {
                transcript.end = End::Failure;
            }
            break;
        } else if transcript.end == End::Told {
            break;
        } else if Instant::now() > deadline {
            transcript.end = End::OutOfTime;
        } else if Instant::now() > due {
            transcript.end = End::Silent;
        }
    }
    Ok(transcript)
}

/// Only the launcher can reach ranks on other nodes, so it is asked first.
fn stop(child: &mut Child, mark: &str) -> io::Result<()> {
    if child.try_wait()?.is_none() {
        kill_process(Pid::from_child(child), Signal::TERM)?;
        let until = Instant::now() + GRACE;
        while child.try_wait()?.is_none() && Instant::now() < until {
            thread::sleep(POLL);
        }
        child.kill()?;
        child.wait()?;
    }
    let marked = |entry: fs::DirEntry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = fs::read(entry.path().join("environ")).ok()?;
        let mut variables = environment.split(|&byte| byte == 0);
        variables.any(|it| it == mark.as_bytes()).then_some(pid)
    };
    for pid in fs::read_dir("/proc")?.flatten().filter_map(marked) {
        let _ = kill_process(pid, Signal::KILL);
    }
    Ok(())
}
