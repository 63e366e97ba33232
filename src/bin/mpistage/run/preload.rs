//! Names the library to the dynamic loader, by the rules of `ld.so(8)`.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use anyhow::{Result, bail};

use super::Variables;
use crate::library::NAME;

pub const PRELOAD: &str = "LD_PRELOAD";
const SEARCH_PATH: &str = "LD_LIBRARY_PATH";

/// The loader replaces these in both variables, and has no way to escape anything.
const TOKENS: [&str; 4] = ["$ORIGIN", "$LIB", "$PLATFORM", "${"];

/// The variables that preload `library` on top of this process's environment.
pub fn variables(library: &Path) -> Result<Variables> {
    let mut variables = Variables::new();
    let entry = entry(library)?;
    if entry == NAME {
        let mut paths = library.parent().unwrap_or(library).as_os_str().to_owned();
        // An empty entry would be the working directory.
        if let Some(others) = env::var_os(SEARCH_PATH).filter(|others| !others.is_empty()) {
            paths.extend([OsStr::new(":"), &others]);
        }
        variables.insert(SEARCH_PATH, paths);
    }
    let existing = env::var_os(PRELOAD).unwrap_or_default();
    variables.insert(PRELOAD, with_library(&existing, entry));
    Ok(variables)
}

/// How `library` is written in `LD_PRELOAD`. A space would split it there, so such a library goes by
/// its bare name, and its directory into the search path, where a space is allowed.
pub fn entry(library: &Path) -> Result<&OsStr> {
    let text = library.to_string_lossy();
    let spaced = text.contains(' ');
    let mut refused = TOKENS.into_iter().chain([":"]).chain(spaced.then_some(";"));
    if let Some(sign) = refused.find(|sign| text.contains(sign)) {
        bail!(
            "the loader cannot preload {library:?}, because the path has {sign:?} in it; \
             install mpistage in another directory"
        );
    }
    Ok(if spaced {
        NAME.as_ref()
    } else {
        library.as_os_str()
    })
}

/// Adds `entry` at the end of a preload list, since profilers and sanitisers must come first.
/// If the list has a copy of the library, `entry` takes its place.
pub fn with_library(list: &OsStr, entry: &OsStr) -> OsString {
    let is_ours = |item: &&[u8]| Path::new(OsStr::from_bytes(item)).ends_with(NAME);
    let mut items: Vec<_> = list
        .as_bytes()
        .split(|byte| b" :".contains(byte))
        .filter(|item| !item.is_empty())
        .collect();
    let place = items.iter().position(is_ours).unwrap_or(items.len());
    items.retain(|item| !is_ours(item));
    items.insert(place, entry.as_bytes());
    OsString::from_vec(items.join(&b':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_lists_keep_their_other_entries_and_get_the_library_once() {
        let ours = "/new/libmpistage.so";
        let pieces = [
            "a.so",
            "/b/c.so",
            "/old/libmpistage.so",
            NAME,
            "xlibmpistage.so",
            "",
        ];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..1000 {
            let items: Vec<_> = (0..random.usize(..6))
                .map(|_| pieces[random.usize(..6)])
                .collect();
            let list = items.join([":", " "][random.usize(..2)]);
            let result = with_library(list.as_ref(), ours.as_ref());
            assert_eq!(with_library(&result, ours.as_ref()), result);

            let result = result.to_str().unwrap().split(':');
            let (library, others): (Vec<_>, Vec<_>) = result.partition(|item| *item == ours);
            let kept = |item: &&str| ["a.so", "/b/c.so", "xlibmpistage.so"].contains(item);
            assert_eq!(library, [ours], "{list}");
            assert_eq!(
                others,
                Vec::from_iter(items.into_iter().filter(kept)),
                "{list}"
            );
        }
    }
}
