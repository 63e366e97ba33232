//! Gives each input to every parser of text that users and sites supply. `make fuzz` runs it.
#![no_main]

use mpistage::config::{Configuration, FileSource, Setting, Sources, TABLE};
use mpistage::report::Summary;
use mpistage::route::Verdict;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    as_config_file(input);
    if input.len() <= 64 {
        TABLE.iter().for_each(|setting| as_value(setting, input));
    }
    as_verdict(input);
    if let Ok(mut summary) = serde_json::from_slice::<Summary>(input) {
        summary.add(&summary.clone());
        assert!(!summary.to_string().is_empty());
    }
});

fn resolve(sources: &Sources) -> Configuration {
    let configuration = Configuration::resolve(sources);
    for message in configuration.errors.iter().chain(&configuration.warnings) {
        assert!(!message.contains('\n'), "not one line: {message:?}");
    }
    configuration
}

fn as_config_file(input: &[u8]) {
    let file = tempfile::NamedTempFile::new().expect("a temporary file");
    std::fs::write(&file, input).expect("a writable file");
    let source = FileSource {
        path: file.path().into(),
        named: true,
    };
    resolve(&Sources {
        user: Some(source),
        ..Sources::default()
    });
}

/// A value that is accepted is shown in a form that reads back the same. One that is not changes nothing.
fn as_value(setting: &Setting, input: &[u8]) {
    let with = |value: &[u8]| {
        let environment = vec![(setting.variable().into(), OsStr::from_bytes(value).into())];
        resolve(&Sources {
            environment,
            ..Sources::default()
        })
    };
    let first = with(input);
    if !first.errors.is_empty() {
        assert_eq!(first.settings, Default::default());
    } else if !setting.default.is_empty() {
        let second = with((setting.show)(&first.settings).as_bytes());
        assert_eq!((second.errors.len(), second.settings), (0, first.settings));
    }
}

fn as_verdict(input: &[u8]) {
    // No mutation gets past the checksum, so the input is also taken as what the checksum covers.
    let readings = [
        Verdict::parse(input).ok(),
        serde_json::from_slice(input).ok(),
    ];
    for verdict in readings.into_iter().flatten() {
        assert_eq!(Verdict::parse(verdict.to_text().as_bytes()), Ok(verdict));
    }
}
