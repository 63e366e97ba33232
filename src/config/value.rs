//! The types that a setting can have, and how each is read from text.

use std::path::PathBuf;

use log::LevelFilter;

/// A type of setting. The text that `parse` gets has no spaces around it.
pub(super) trait Value: Sized {
    /// What may be written, as the end of the sentence "allowed: ...".
    fn allowed() -> String;
    fn parse(text: &str) -> Option<Self>;
    /// Text that `parse` reads back as the same value.
    fn show(&self) -> String;
}

/// Declares an enum that is written as one word, in any letter case. Words after `|` are synonyms.
macro_rules! choice {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident = $word:literal $(| $synonym:literal)*,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($(#[$about])* $variant,)+ }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
                f.pad(&self.show())
            }
        }

        words!($name { $($name::$variant => $word $(| $synonym)*,)+ });
    };
}

macro_rules! words {
    ($type:ty { $($value:expr => $word:literal $(| $synonym:literal)*,)+ }) => {
        impl Value for $type {
            fn allowed() -> String {
                [$($word),+].join(", ")
            }

            fn parse(text: &str) -> Option<Self> {
                match text.to_ascii_lowercase().as_str() {
                    $($word $(| $synonym)* => Some($value),)+
                    _ => None,
                }
            }

            fn show(&self) -> String {
                $(if *self == $value { return $word.into(); })+
                unreachable!("every value has a word")
            }
        }
    };
}

choice! {
    /// Which routes device buffers may take.
    Mode {
        Auto = "auto",
        /// The staged route only.
        Stage = "stage",
        /// Device pointers go to the MPI.
        Native = "native",
        Off = "off",
    }
}

choice! {
    /// Whether MPI may be given host memory that CUDA has pinned.
    Registration {
        Auto = "auto",
        Pinned = "pinned",
        Unpinned = "unpinned",
    }
}

choice! {
    /// The form of the summary at exit.
    SummaryFormat {
        /// Follows `summary_file`.
        Auto = "auto",
        Off = "off" | "false" | "no" | "0" | "none",
        Text = "text" | "on" | "true" | "yes" | "1",
        Json = "json",
    }
}

words!(bool {
    true => "on" | "true" | "yes" | "y" | "1",
    false => "off" | "false" | "no" | "n" | "0",
});

words!(LevelFilter {
    LevelFilter::Off => "off" | "none",
    LevelFilter::Error => "error",
    LevelFilter::Warn => "warn" | "warning",
    LevelFilter::Info => "info",
    LevelFilter::Debug => "debug",
    LevelFilter::Trace => "trace",
});

/// A number of bytes. As in Slurm and UCX, `M`, `MB` and `MiB` all mean 2^20.
impl Value for usize {
    fn allowed() -> String {
        "a size such as 0, 65536, 64M, 64MiB or 1.5G".into()
    }

    fn parse(text: &str) -> Option<Self> {
        let bytes = parse_size::Config::new().with_binary().parse_size(text);
        bytes.ok()?.try_into().ok()
    }

    fn show(&self) -> String {
        [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
            .into_iter()
            .find(|&(shift, _)| *self != 0 && self.trailing_zeros() >= shift)
            .map_or_else(
                || self.to_string(),
                |(shift, unit)| format!("{}{unit}", self >> shift),
            )
    }
}

impl Value for Option<PathBuf> {
    fn allowed() -> String {
        "a path".into()
    }

    fn parse(text: &str) -> Option<Self> {
        if text.contains('\0') {
            return None;
        }
        // No shell expands `~` in a file.
        Some(match text.strip_prefix("~/") {
            Some(rest) => Some(std::env::home_dir()?.join(rest)),
            None => (!text.is_empty()).then(|| text.into()),
        })
    }

    fn show(&self) -> String {
        self.as_ref()
            .map_or_else(String::new, |path| path.display().to_string())
    }
}
