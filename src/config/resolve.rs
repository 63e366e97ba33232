//! Applies the sources in order, and keeps where each value came from and what was wrong.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::fmt;
use std::path::{Path, PathBuf};

use super::file::{self, Entry};
use super::{
    FORMAT_VERSION, FileSource, Mode, PREFIX, SITE_VARIABLE, Setting, Settings, Sources, TABLE,
    USER_VARIABLE,
};

/// Endings that module files and package managers give to any package's name.
const CONVENTIONAL: [&str; 9] = [
    "root", "home", "dir", "prefix", "version", "bin", "lib", "inc", "include",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    Default,
    File { path: PathBuf, line: usize },
    Environment,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Default => f.write_str("default"),
            Self::File { path, line } => write!(f, "{}:{line}", path.display()),
            Self::Environment => f.write_str("environment"),
        }
    }
}

#[derive(Debug, Default)]
pub struct Configuration {
    pub settings: Settings,
    origins: HashMap<&'static str, Origin>,
    /// What could not be read, one line each.
    pub errors: Vec<String>,
    /// Variables that look like settings and are none.
    pub warnings: Vec<String>,
}

impl Configuration {
    pub fn resolve(sources: &Sources) -> Self {
        let mut configuration = Self::default();
        for source in sources.site.iter().chain(&sources.user) {
            configuration.read_file(source);
        }
        for (name, value) in &sources.environment {
            configuration.read_variable(&name.to_string_lossy(), value);
        }
        configuration
    }

    pub fn origin(&self, setting: &Setting) -> &Origin {
        self.origins.get(setting.name).unwrap_or(&Origin::Default)
    }

    /// Whether a job with device buffers may run.
    pub fn check(&self) -> Result<(), String> {
        if self.errors.is_empty() || self.settings.mode == Mode::Off {
            return Ok(());
        }
        Err(self.errors.join(" | "))
    }

    fn read_file(&mut self, source: &FileSource) {
        match file::read(source) {
            Ok(Some(text)) => self.read_text(&source.path, &text),
            Ok(None) => {}
            Err(error) => self
                .errors
                .push(format!("cannot read {}: {error}", source.path.display())),
        }
    }

    pub(super) fn read_text(&mut self, path: &Path, text: &str) {
        let parsed = file::parse(text);
        let at = |line| Origin::File {
            path: path.into(),
            line,
        };
        let mut faults = Vec::from_iter(parsed.fault);
        let mut seen = HashMap::new();
        for entry in parsed.entries {
            let name = canonical(&entry.key);
            let result = match seen.insert(name.clone(), entry.line) {
                Some(first) => Err(format!("{name} is already set on line {first}")),
                None => self.read_entry(&name, &entry, at(entry.line)),
            };
            // The value on a line with a syntax error is a guess: one message is enough.
            if let Err(cause) = result
                && faults.iter().all(|&(line, _)| line != entry.line)
            {
                faults.push((entry.line, cause));
            }
        }
        faults.sort();
        for (line, cause) in faults {
            self.errors.push(format!("{}: {cause}", at(line)));
        }
    }

    fn read_entry(&mut self, name: &str, entry: &Entry, origin: Origin) -> Result<(), String> {
        let key = entry.key.escape_debug();
        let Some(value) = &entry.value else {
            return Err(format!(
                "{key} is a section or a list; the file has only lines such as mode = \"auto\""
            ));
        };
        if name == "version" {
            if value.trim().parse() == Ok(f64::from(FORMAT_VERSION)) {
                return Ok(());
            }
            return Err(format!(
                "the format version is {value:?}, and this mpistage reads version {FORMAT_VERSION}"
            ));
        }
        let Some(setting) = find(name) else {
            let names = TABLE.iter().map(|setting| setting.name);
            let advice = advice(nearest(name, names.chain(["version"])).map(str::to_owned));
            return Err(format!("{key} is not a setting; {advice}"));
        };
        self.set(setting, value, origin)
            .map_err(|cause| format!("{key} = {value:?} {cause}"))
    }

    fn read_variable(&mut self, variable: &str, value: &OsStr) {
        let ours = variable
            .get(..PREFIX.len())
            .is_some_and(|start| start.eq_ignore_ascii_case(PREFIX));
        if !ours || [SITE_VARIABLE, USER_VARIABLE].contains(&variable) {
            return;
        }
        let name = canonical(variable);
        let Some(setting) = find(&name).filter(|setting| setting.variable() == variable) else {
            return self.warn_of_unknown(variable, &name);
        };
        let result = match value.to_str().map(unquoted) {
            // `VARIABLE= command` is how a shell unsets one.
            Some("") => Ok(()),
            Some(text) => self.set(setting, text, Origin::Environment),
            None => Err("is not UTF-8".into()),
        };
        if let Err(cause) = result {
            self.errors.push(format!("{variable}={value:?} {cause}"));
        }
    }

    fn warn_of_unknown(&mut self, variable: &str, name: &str) {
        if CONVENTIONAL.contains(&name) || name.starts_with("test_") {
            return;
        }
        let names = TABLE.iter().map(|setting| setting.name);
        let meant = nearest(name, names.chain(["config", "site_config"]));
        let advice = advice(meant.map(|name| format!("{PREFIX}{}", name.to_ascii_uppercase())));
        let variable = variable.escape_debug();
        self.warnings.push(format!(
            "{variable} is not a setting and is ignored; {advice}"
        ));
    }

    fn set(&mut self, setting: &Setting, text: &str, origin: Origin) -> Result<(), String> {
        (setting.set)(&mut self.settings, text.trim())
            .ok_or_else(|| format!("cannot be read; allowed: {}", (setting.allowed)()))?;
        self.origins.insert(setting.name, origin);
        Ok(())
    }
}

/// `Pinned-Limit` and `MPISTAGE_PINNED_LIMIT` are both `pinned_limit`.
fn canonical(key: &str) -> String {
    let name = key.trim().to_ascii_uppercase().replace(['-', ' '], "_");
    name.strip_prefix(PREFIX)
        .unwrap_or(&name)
        .to_ascii_lowercase()
}

/// Container runtimes pass on the quotes of an environment file's `NAME="value"`.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    ['"', '\'']
        .into_iter()
        .find_map(|quote| text.strip_prefix(quote)?.strip_suffix(quote))
        .unwrap_or(text)
}

fn find(name: &str) -> Option<&'static Setting> {
    TABLE.iter().find(|setting| setting.name == name)
}

fn nearest<'a>(typed: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let slips = |name: &str| strsim::osa_distance(typed, name);
    let close = |name: &&str| slips(name) <= name.len().div_ceil(3);
    // `log_level` for `log`, `pinned` for `pinned_limit`.
    let related =
        |name: &&str| typed.starts_with(name) || (typed.len() > 2 && name.contains(typed));
    names
        .filter(|name| close(name) || related(name))
        .min_by_key(|name| (slips(name) > 2, !related(name), slips(name)))
}

fn advice(meant: Option<String>) -> String {
    meant.map_or_else(
        || "`mpistage config` lists them".into(),
        |name| format!("did you mean {name}?"),
    )
}
