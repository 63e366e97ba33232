//! Makes calls fail on request, and lists the calls that were made.

use crate::error::{Error, OUT_OF_MEMORY, Result, UNKNOWN, die};
use parking_lot::Mutex;
use std::collections::HashMap;
use std::ffi::{CStr, c_void};
use std::fs::File;
use std::io::Write;
use std::ops::RangeInclusive;
use std::sync::LazyLock;

/// `name`, `name@N` (from the Nth use on) or `name@=N` (the Nth alone), then an optional `:code`.
#[derive(Debug, PartialEq)]
struct Rule {
    name: String,
    uses: RangeInclusive<u64>,
    error: Error,
}

impl Rule {
    fn parse(text: &str) -> Option<Rule> {
        let (text, code) = match text.trim().split_once(':') {
            Some((text, code)) => (text, Some(code.parse().ok()?)),
            None => (text.trim(), None),
        };
        let (name, when) = text.split_once('@').unwrap_or((text, "1"));
        let uses = match when.strip_prefix('=') {
            Some(only) => only.parse().ok().map(|only| only..=only)?,
            None => when.parse().ok()?..=u64::MAX,
        };
        let allocates = ["Alloc", "MemCreate", "HostRegister", "Reserve"];
        let usual = match allocates.iter().any(|word| name.contains(word)) {
            true => OUT_OF_MEMORY,
            false => UNKNOWN,
        };
        Some(Rule {
            name: unversioned(name).to_owned(),
            uses,
            error: code.map_or(usual, Error),
        })
    }
}

fn unversioned(name: &str) -> &str {
    name.split_once("_v").map_or(name, |(base, _)| base)
}

struct Faults {
    rules: Vec<Rule>,
    caller: Option<String>,
    list: Option<File>,
    uses: Mutex<HashMap<&'static str, u64>>,
    objects: Mutex<HashMap<usize, &'static str>>,
}

static FAULTS: LazyLock<Faults> = LazyLock::new(|| Faults {
    rules: std::env::var("CUDA_SIM_FAIL")
        .unwrap_or_default()
        .split(',')
        .filter(|text| !text.trim().is_empty())
        .map(|text| {
            Rule::parse(text).unwrap_or_else(|| {
                die(format_args!(
                    "CUDA_SIM_FAIL: `{text}` is not name[@N|@=N][:code]"
                ))
            })
        })
        .collect(),
    caller: std::env::var("CUDA_SIM_CALLER").ok(),
    list: std::env::var("CUDA_SIM_CALLS").ok().map(|path| {
        let opened = File::options().create(true).append(true).open(&path);
        opened.unwrap_or_else(|error| die(format_args!("CUDA_SIM_CALLS={path}: {error}")))
    }),
    uses: Mutex::default(),
    objects: Mutex::default(),
});

/// Counts one use of `name`, and fails it if a rule says so.
pub fn inject(name: &'static str) -> Result {
    let faults = &*FAULTS;
    if faults.rules.is_empty() && faults.list.is_none() {
        return Ok(());
    }
    let name = unversioned(name);
    let mut rules = faults.rules.iter().filter(|rule| rule.name == name);
    let watched = faults.list.is_some() || rules.clone().next().is_some();
    let excused = |wanted: &String| !faults.calling_object().contains(wanted);
    if !watched || faults.caller.as_ref().is_some_and(excused) {
        return Ok(());
    }
    let count = *faults
        .uses
        .lock()
        .entry(name)
        .and_modify(|count| *count += 1)
        .or_insert(1);
    let rule = rules.find(|rule| rule.uses.contains(&count));
    let first_failure = rule.is_some_and(|rule| *rule.uses.start() == count);
    if let Some(mut list) = faults.list.as_ref()
        && (count.is_power_of_two() || first_failure)
    {
        let outcome = if rule.is_some() { "failed" } else { "ran" };
        let line = format!("{name} {count} {outcome}\n");
        list.write_all(line.as_bytes())
            .unwrap_or_else(|error| die(error));
    }
    rule.map_or(Ok(()), |rule| Err(rule.error))
}

impl Faults {
    /// The file name of the first object on the stack that is not this one.
    fn calling_object(&self) -> &'static str {
        let mut frames = [std::ptr::null_mut(); 12];
        // SAFETY: the length is the array's.
        let depth = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as i32) };
        let own = self.object_at(inject as *mut c_void);
        let mut objects = frames[..depth as usize]
            .iter()
            .map(|&frame| self.object_at(frame));
        objects.find(|&object| object != own).unwrap_or(own)
    }

    fn object_at(&self, code: *mut c_void) -> &'static str {
        self.objects.lock().entry(code as usize).or_insert_with(|| {
            // SAFETY: zero is a valid Dl_info, and dladdr's name is a C string where it succeeds.
            let path = unsafe {
                let mut info: libc::Dl_info = std::mem::zeroed();
                if libc::dladdr(code, &mut info) == 0 {
                    return "";
                }
                CStr::from_ptr(info.dli_fname).to_string_lossy()
            };
            path.rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned()
                .leak()
        })
    }
}

#[test]
fn rules_name_a_call_its_uses_and_a_code() {
    let parts = |text| Rule::parse(text).map(|rule| (rule.name, rule.uses, rule.error.0));
    assert_eq!(
        parts(" cuMemAlloc_v2"),
        Some(("cuMemAlloc".into(), 1..=u64::MAX, 2))
    );
    assert_eq!(
        parts("cuMemMap@3"),
        Some(("cuMemMap".into(), 3..=u64::MAX, 999))
    );
    assert_eq!(
        parts("cuMemMap@=3:205"),
        Some(("cuMemMap".into(), 3..=3, 205))
    );
    assert_eq!(parts("cuMemMap@soon"), None);
}
