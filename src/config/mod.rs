//! Settings: defaults, then the site's file, the user's file and the environment.
//!
//! Reading never fails and never prints, because the library is loaded into jobs that have no use
//! for it. What is wrong is kept until [`check`] is called, at the first device buffer.

mod file;
mod places;
mod resolve;
mod table;
#[cfg(test)]
mod tests;
mod value;

use once_cell::sync::Lazy;

pub use places::{FileSource, SITE_VARIABLE, Sources, USER_VARIABLE, user_directory};
pub use resolve::{Configuration, Origin};
pub use table::{Setting, Settings, TABLE};
pub use value::{Mode, Registration, SummaryFormat};

/// The version of the file format that this release reads.
pub const FORMAT_VERSION: u32 = 1;

const PREFIX: &str = "MPISTAGE_";

static CONFIGURATION: Lazy<Configuration> =
    Lazy::new(|| Configuration::resolve(&Sources::of_this_process()));

/// This process's settings. One that cannot be read is as if it had not been given.
#[inline]
pub fn get() -> &'static Settings {
    &CONFIGURATION.settings
}

/// This process's settings with their origins and faults.
pub fn configuration() -> &'static Configuration {
    &CONFIGURATION
}

/// Logs mistyped variables once, and says in one line which settings cannot be read.
pub fn check() -> Result<(), String> {
    static WARNED: std::sync::Once = std::sync::Once::new();
    if get().mode != Mode::Off {
        WARNED.call_once(|| {
            for warning in &CONFIGURATION.warnings {
                log::warn!("{warning}");
            }
        });
    }
    CONFIGURATION.check()
}
