//! `mpistage config`: each setting's value and origin.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Result;
use mpistage::config::{self, Configuration, FileSource, Sources, TABLE};

use crate::{complain, print};

/// Show each setting's value and where it came from
///
/// The exit status is 1 if a setting cannot be read.
#[derive(clap::Args)]
pub struct Arguments {
    /// Also say what each setting does and which values it takes
    #[arg(short, long)]
    verbose: bool,
}

pub fn main(arguments: &Arguments) -> Result<ExitCode> {
    let sources = Sources::of_this_process();
    let configuration = Configuration::resolve(&sources);
    let values = TABLE.iter().map(|setting| {
        let value = (setting.show)(&configuration.settings);
        if value.is_empty() {
            "(none)".into()
        } else {
            value
        }
    });
    let values: Vec<String> = values.collect();
    let width = values.iter().map(String::len).max().unwrap_or_default();

    let mut text = format!("{:<24}{:<width$}  from\n", "setting", "value");
    for (setting, value) in TABLE.iter().zip(values) {
        let origin = configuration.origin(setting);
        writeln!(text, "{:<24}{value:<width$}  {origin}", setting.variable())?;
        if arguments.verbose {
            let allowed = (setting.allowed)();
            writeln!(text, "    {}\n    Allowed: {allowed}.\n", setting.help())?;
        }
    }
    writeln!(text, "\nsite file: {}", describe(sources.site))?;
    writeln!(text, "user file: {}", describe(sources.user))?;
    print(text)?;
    Ok(report_faults(&configuration))
}

fn describe(source: Option<FileSource>) -> String {
    match source {
        Some(FileSource { path, .. }) if path.exists() => path.display().to_string(),
        Some(FileSource { path, .. }) => format!("{} (absent)", path.display()),
        None => format!("none; set HOME or {}", config::USER_VARIABLE),
    }
}

fn report_faults(configuration: &Configuration) -> ExitCode {
    let faults = configuration.errors.iter().chain(&configuration.warnings);
    faults.for_each(complain);
    u8::from(!configuration.errors.is_empty()).into()
}
