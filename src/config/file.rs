//! Reads a TOML file into keys and values with their line numbers.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;

use toml::de::{DeTable, DeValue};

use super::FileSource;

/// Far above any real file, and it stops a wrong path such as `/dev/zero`.
const MAX_BYTES: u64 = 64 << 10;

pub(super) struct Entry {
    pub line: usize,
    pub key: String,
    /// `None` for a table or an array.
    pub value: Option<String>,
}

#[derive(Default)]
pub(super) struct Parsed {
    /// In the file's order, from the lines that could be read.
    pub entries: Vec<Entry>,
    /// The line and the cause of the first syntax error.
    pub fault: Option<(usize, String)>,
}

/// `None` if there is no file in a place where there need be none.
pub(super) fn read(source: &FileSource) -> io::Result<Option<String>> {
    // Opening a named pipe would otherwise wait for a writer.
    let opened = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(&source.path);
    let file = match opened {
        Ok(file) => file,
        // Also a home directory that this process may not enter.
        Err(_) if !source.named && !source.path.exists() => return Ok(None),
        Err(error) => return Err(error),
    };
    let mut bytes = Vec::new();
    file.take(MAX_BYTES + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_BYTES {
        let cause = format!("it is larger than {} KiB", MAX_BYTES >> 10);
        return Err(io::Error::new(ErrorKind::FileTooLarge, cause));
    }
    Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
}

pub(super) fn parse(text: &str) -> Parsed {
    // Text pasted from a web page has no-break spaces, which an error message could not show.
    let text = &text.replace('\u{a0}', " ");
    let line_of = |offset: usize| 1 + text.bytes().take(offset).filter(|&b| b == b'\n').count();
    // A recovering parse lets `mode = "off"` count whatever else is wrong.
    let (table, errors) = DeTable::parse_recoverable(text);
    let mut entries: Vec<_> = table
        .get_ref()
        .iter()
        .map(|(key, value)| Entry {
            line: line_of(key.span().start),
            key: key.get_ref().to_string(),
            value: match value.get_ref() {
                DeValue::String(string) => Some(string.to_string()),
                DeValue::Array(_) | DeValue::Table(_) => None,
                _ => text.get(value.span()).map(str::to_owned),
            },
        })
        .collect();
    entries.sort_by_key(|entry| entry.line);
    // `mode = off` and `pinned_limit = 64M` are not TOML, but can mean only one thing.
    let is_bare_word = |fault: &Range<usize>| {
        let is_plain = |c: char| c.is_alphanumeric() || " ./_-%~".contains(c);
        let mut spans = table.get_ref().values().map(|value| value.span());
        spans
            .find(|span| span.contains(&fault.start))
            .and_then(|span| text.get(span))
            .is_some_and(|word| word.chars().all(is_plain))
    };
    let fault = errors.iter().find_map(|error| {
        let span = error.span().unwrap_or_default();
        (!is_bare_word(&span)).then(|| (line_of(span.start), error.message().to_owned()))
    });
    Parsed { entries, fault }
}
