//! The log: each line is one `write`, so that the lines of many ranks do not mix.

use std::fs::File;
use std::io::{self, Write};

use env_logger::{Builder, Target};
use log::Level;

use super::output::{self, Pattern};
use crate::config::Settings;

pub(super) fn install(settings: &Settings) {
    // `Builder::new` reads no variable: `RUST_LOG` is the application's.
    let mut builder = Builder::new();
    let to_file = settings.log_file.is_some();
    builder
        .filter_level(settings.log)
        .format(move |out, record| {
            let is_error = record.level() == Level::Error;
            let level = if is_error { "error: " } else { "" };
            let line = format!("{} {level}{}\n", output::prefix(), record.args());
            // An error may end the job, and then its output has to say why.
            if is_error && to_file {
                let _ = io::stderr().write_all(line.as_bytes());
            }
            out.write_all(line.as_bytes())
        });
    if let Some(name) = &settings.log_file {
        builder.target(Target::Pipe(Box::new(LogFile {
            pattern: Pattern::new(name),
            opened: None,
        })));
    }
    // Only a test or the command can have set a logger before, and then theirs stays.
    let _ = builder.try_init();
}

/// Made at the first line, so that a silent rank leaves no file.
struct LogFile {
    pattern: Pattern,
    /// The rank that the name was made with, and the file if it could be opened.
    opened: Option<(Option<u32>, Option<File>)>,
}

impl LogFile {
    fn file(&mut self) -> Option<&mut File> {
        let rank = output::rank();
        self.opened.take_if(|(named_for, _)| *named_for != rank);
        let (_, file) = self.opened.get_or_insert_with(|| {
            let path = self.pattern.path();
            let file = output::open(&path, true).inspect_err(|error| {
                let line = format!(
                    "{} cannot open {}: {error}; logging to standard error. Check MPISTAGE_LOG_FILE.\n",
                    output::prefix(),
                    path.display()
                );
                let _ = io::stderr().write_all(line.as_bytes());
            });
            (rank, file.ok())
        });
        file.as_mut()
    }
}

impl Write for LogFile {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        match self.file().map(|file| file.write(line)) {
            Some(Ok(written)) => Ok(written),
            _ => io::stderr().write(line),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
