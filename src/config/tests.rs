use std::ffi::OsString;
use std::fmt::Write;
use std::fs;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use fastrand::Rng;

use super::*;

fn from_file(text: &str) -> Configuration {
    let mut configuration = Configuration::default();
    configuration.read_text(Path::new("f.toml"), text);
    configuration
}

fn from_environment(pairs: &[(&str, &str)]) -> Configuration {
    Configuration::resolve(&Sources {
        environment: pairs.iter().map(|&(n, v)| (n.into(), v.into())).collect(),
        ..Sources::default()
    })
}

fn named(path: impl AsRef<Path>) -> Option<FileSource> {
    Some(FileSource {
        path: path.as_ref().into(),
        named: true,
    })
}

fn pick<'a>(random: &mut Rng, choices: &[&'a str]) -> &'a str {
    choices[random.usize(..choices.len())]
}

fn in_any_case(random: &mut Rng, text: &str) -> String {
    let flip = |c: char| {
        if random.bool() {
            c.to_ascii_uppercase()
        } else {
            c
        }
    };
    text.chars().map(flip).collect()
}

#[test]
fn later_sources_win_and_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let (site, user) = (directory.path().join("site"), directory.path().join("user"));
    fs::write(&site, "mode = 'native'\nlog = 'info'\npinned_limit = '1M'").unwrap();
    fs::write(&user, "version = 1\nmode = 'auto'\nlog = 'debug'").unwrap();
    let found = Configuration::resolve(&Sources {
        site: named(&site),
        user: named(&user),
        environment: vec![
            ("MPISTAGE_MODE".into(), "stage".into()),
            ("MPISTAGE_LOG".into(), "".into()),
        ],
    });
    let expected = Settings {
        mode: Mode::Stage,
        log: log::LevelFilter::Debug,
        pinned_limit: 1 << 20,
        ..Settings::default()
    };
    assert_eq!((&found.settings, found.check()), (&expected, Ok(())));
    let origin = |name| {
        found
            .origin(TABLE.iter().find(|s| s.name == name).unwrap())
            .clone()
    };
    assert_eq!(origin("mode"), Origin::Environment);
    assert_eq!(
        origin("log"),
        Origin::File {
            path: user,
            line: 3
        }
    );
    assert_eq!(
        origin("pinned_limit"),
        Origin::File {
            path: site,
            line: 3
        }
    );
    assert_eq!(origin("nvtx"), Origin::Default);
}

#[test]
fn sizes_are_read_as_people_write_them() {
    let read = |text| {
        let found = from_environment(&[("MPISTAGE_PINNED_LIMIT", text)]);
        found.check().ok().map(|()| found.settings.pinned_limit)
    };
    for text in [
        "64M", "64m", "64MB", "64MiB", "64 mib", " 64Mi ", "65536k", "67108864", "'64M'", "0.0625G",
    ] {
        assert_eq!(read(text), Some(64 << 20), "{text}");
    }
    for text in [
        "-1",
        "M",
        "64X",
        "1,5G",
        "64 M B",
        "99999999999999999999",
        "17000000T",
        "0x10",
    ] {
        assert_eq!(read(text), None, "{text}");
    }
}

#[test]
fn a_bad_variable_is_named_with_its_value_and_what_is_allowed() {
    let found = from_environment(&[("MPISTAGE_MODE", "fast\nest")]);
    let expected = r#"MPISTAGE_MODE="fast\nest" cannot be read; allowed: auto, stage, native, off"#;
    assert_eq!(found.check(), Err(expected.into()));
    assert_eq!(found.settings, Settings::default());

    let environment = vec![("MPISTAGE_LOG_FILE".into(), OsString::from_vec(vec![0xff]))];
    let found = Configuration::resolve(&Sources {
        environment,
        ..Sources::default()
    });
    assert_eq!(found.errors, [r#"MPISTAGE_LOG_FILE="\xFF" is not UTF-8"#]);
}

#[test]
fn a_bad_file_is_reported_once_with_line_and_cause() {
    for (text, expected) in [
        (
            "\n\nmode = 'quick'",
            "f.toml:3: mode = \"quick\" cannot be read; allowed: auto",
        ),
        (
            "\r\nmdoe = 'stage'\r\n",
            "f.toml:2: mdoe is not a setting; did you mean mode?",
        ),
        ("version = 2", "f.toml:1: the format version is \"2\""),
        (
            "log = 'info'\nLOG = 'warn'",
            "f.toml:2: log is already set on line 1",
        ),
        ("log = 'info'\nlog = 'warn'", "f.toml:2: duplicate key"),
        (
            "[mpistage]\nmode = 'stage'",
            "f.toml:1: mpistage is a section or a list",
        ),
        (
            "nvtx = true\nmode = 'stage",
            "f.toml:2: invalid literal string",
        ),
        ("nvtx = true\nmode stage", "f.toml:2: "),
        ("log_file = /tmp/a,b", "f.toml:1: "),
        ("pinned_limit = 1,024", "f.toml:1: "),
        ("mode = [stage]", "f.toml:1: "),
        ("log_file =", "f.toml:1: "),
    ] {
        let errors = from_file(text).errors;
        assert!(
            errors.len() == 1 && errors[0].starts_with(expected),
            "{text:?}: {errors:?}"
        );
    }
}

#[test]
fn values_without_quotes_are_read_whole() {
    let found =
        from_file("pinned_limit = 64 MiB\ndevice_limit = 1.5G # x\nlog_file = /a b/c.%r.log");
    let expected = Settings {
        pinned_limit: 64 << 20,
        device_limit: 3 << 29,
        log_file: Some("/a b/c.%r.log".into()),
        ..Settings::default()
    };
    assert_eq!((found.settings, found.errors), (expected, vec![]));
}

#[test]
fn only_a_named_file_must_exist_and_none_may_be_endless() {
    let errors = |path: &str, named| {
        let user = Some(FileSource {
            path: path.into(),
            named,
        });
        Configuration::resolve(&Sources {
            user,
            ..Sources::default()
        })
        .errors
        .concat()
    };
    assert_eq!(errors("/no/such.toml", false), "");
    assert!(errors("/no/such.toml", true).starts_with("cannot read /no/such.toml: No such file"));
    assert!(errors("/", false).starts_with("cannot read /: Is a directory"));
    assert_eq!(
        errors("/dev/zero", true),
        "cannot read /dev/zero: it is larger than 64 KiB"
    );
}

#[test]
fn off_wins_over_every_fault() {
    let file = from_file("version = 9\nlog = = =\nmode = 'OFF'\ncolour = 'red'");
    let variables = from_environment(&[("MPISTAGE_LOG", "loud"), ("MPISTAGE_MODE", " Off ")]);
    for found in [file, variables] {
        assert!(!found.errors.is_empty());
        assert_eq!((found.settings.mode, found.check()), (Mode::Off, Ok(())));
    }
}

#[test]
fn mistyped_variables_get_a_suggestion_and_do_not_stop_the_job() {
    for (typed, advice) in [
        ("MPISTAGE_MDOE", "did you mean MPISTAGE_MODE?"),
        ("mpistage_mode", "did you mean MPISTAGE_MODE?"),
        ("MPISTAGE_LOG_LEVEL", "did you mean MPISTAGE_LOG?"),
        ("MPISTAGE_LOGFILE", "did you mean MPISTAGE_LOG_FILE?"),
        ("MPISTAGE_PINNED", "did you mean MPISTAGE_PINNED_LIMIT?"),
        ("MPISTAGE_SITECONFIG", "did you mean MPISTAGE_SITE_CONFIG?"),
        ("MPISTAGE_TURBO", "`mpistage config` lists them"),
    ] {
        let found = from_environment(&[(typed, "stage")]);
        assert_eq!(
            found.warnings,
            [format!("{typed} is not a setting and is ignored; {advice}")]
        );
        assert_eq!(
            (&found.settings, found.check()),
            (&Settings::default(), Ok(()))
        );
    }
    assert!(
        from_environment(&[("MPISTAGE_ROOT", "/x"), ("MPI", "")])
            .warnings
            .is_empty()
    );
}

#[test]
fn random_settings_survive_any_way_of_writing_them() {
    let random = &mut Rng::with_seed(1);
    for _ in 0..500 {
        let expected = Settings {
            mode: [Mode::Auto, Mode::Stage, Mode::Native, Mode::Off][random.usize(..4)],
            pinned_limit: random.usize(..5000) << random.usize(..45),
            stream_order: random.bool(),
            log: log::LevelFilter::iter().nth(random.usize(..6)).unwrap(),
            log_file: Some(pick(random, &["Log", "a b/#%r=\"é\"", "C:\\x"]).into()),
            ..Settings::default()
        };
        let end = pick(random, &["\n", "\r\n", " # note\r\n\r\n"]);
        let mut text = format!("{}version = 1{end}", pick(random, &["", "\u{feff}"]));
        let mut environment = Vec::new();
        for setting in TABLE {
            let mut value = (setting.show)(&expected);
            if setting.name != "log_file" {
                value = in_any_case(random, &value);
            }
            let key = setting.name.replace('_', pick(random, &["_", "-"]));
            let (key, gap) = (
                in_any_case(random, &key),
                pick(random, &["", " ", "\t ", "\u{a0}"]),
            );
            let plain = !value.is_empty() && value.chars().all(|c| c.is_ascii_alphanumeric());
            let quote = if plain {
                pick(random, &["'", "\"", ""])
            } else {
                "'"
            };
            write!(text, "{gap}{key}{gap}={gap}{quote}{value}{quote}{end}").unwrap();
            environment.push((setting.variable().into(), format!("{gap}{value}\r").into()));
        }
        let variables = Configuration::resolve(&Sources {
            environment,
            ..Sources::default()
        });
        for found in [from_file(&text), variables] {
            assert_eq!(
                (&found.settings, found.errors),
                (&expected, vec![]),
                "{text}"
            );
        }
    }
}

#[test]
fn random_damage_never_panics_and_each_error_is_one_line_with_its_place() {
    let random = &mut Rng::with_seed(2);
    let clean = "version = 1\nmode = \"stage\"\npinned_limit = '64M'\nnvtx = false # no\n";
    let mut refused = 0;
    for _ in 0..3000 {
        let mut text: Vec<char> = clean.chars().collect();
        for _ in 0..random.usize(1..5) {
            let place = random.usize(..text.len());
            let noise = pick(
                random,
                &[
                    "", "\"", "'", "[", "]", "{", "=", "\n", "\r", "\\", "é", "\0", ".",
                ],
            );
            text.splice(place..place + random.usize(..2), noise.chars());
        }
        let text = String::from_iter(text);
        for error in from_file(&text).errors {
            let line = error.split(':').nth(1).and_then(|line| line.parse().ok());
            assert!(
                matches!(line, Some(1..=9)) && !error.contains(['\n', '\r']),
                "{text:?}: {error}"
            );
            refused += 1;
        }
    }
    assert!(refused > 2000);
}

/// `UPDATE_DOCS=1 cargo test --lib settings_page` writes the page.
#[test]
fn settings_page_is_current() {
    const MARK: &str = "<!-- The rest is generated from src/config/table.rs. -->\n";
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md");
    let page = fs::read_to_string(path).unwrap();
    let mut expected = format!("{}{MARK}", page.split_once(MARK).unwrap().0);
    for setting in TABLE {
        let (variable, allowed) = (setting.variable(), (setting.allowed)());
        let default = if setting.default.is_empty() {
            "none"
        } else {
            setting.default
        };
        let help = setting.help();
        write!(
            expected,
            "\n### `{variable}`\n\nAllowed: {allowed}. Default: {default}.\n\n{help}\n"
        )
        .unwrap();
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(path, &expected).unwrap();
    }
    let current = fs::read_to_string(path).unwrap() == expected;
    assert!(
        current,
        "docs/settings.md is stale: run UPDATE_DOCS=1 cargo test --lib settings_page"
    );
}
