//! Whether the network takes CUDA-pinned host memory. Most MPIs abort where it does not, so this is
//! settled before they see any.

use super::choice;
use super::driver::Driver;
use super::verbs::Verbs;
use crate::cuda::{Gpu, Memory};
use crate::pool::{Mapping, page_size};
use crate::report;
use once_cell::sync::{Lazy, OnceCell};
use std::fmt::Display;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static VERBS: Lazy<Option<Verbs>> = Lazy::new(Verbs::loaded);
static REFUSED: AtomicBool = AtomicBool::new(false);

/// The driver maps its own pinned allocations in another way than it pins ordinary pages, such as the
/// pool's. A network may take the one and not the other, so each has its answer.
#[inline]
pub(super) fn is_safe(memory: Memory) -> bool {
    static ANSWERS: [OnceCell<bool>; 2] = [const { OnceCell::new() }; 2];
    let answer = ANSWERS[usize::from(memory.on_device())].get_or_try_init(|| find_out(memory));
    answer == Ok(&true) && !REFUSED.load(Relaxed)
}

/// The MPI has returned an error for a pinned buffer.
pub(super) fn note_refusal() {
    REFUSED.store(true, Relaxed);
}

/// The calling thread has no context to pin a sample in. Another may.
#[derive(PartialEq)]
struct NotYet;

#[cold]
fn find_out(memory: Memory) -> Result<bool, NotYet> {
    let is_pool = memory.on_device();
    let mut verdicts = choice::holding(memory)
        .into_iter()
        .flat_map(|it| it.stored());
    if verdicts.any(|stored| {
        stored.verdict.registered_pinned_fails || stored.verdict.allocated_pinned_fails && !is_pool
    }) {
        return Ok(avoid("doctor found that the MPI fails on it"));
    }
    let Some(verbs) = &*VERBS else {
        return Ok(true);
    };
    let trial = if is_pool {
        try_pool_memory(verbs, memory)
    } else {
        let driver = Driver::loaded().filter(|driver| driver.current_device().is_some());
        let samples = driver.ok_or(NotYet)?.pinned_samples(page_size());
        samples.map(|samples| verbs.refusal(&samples, page_size()))
    };
    Ok(match trial {
        Some(None) => true,
        Some(Some(error)) => avoid(format_args!("the network cannot register it: {error}")),
        None => avoid("none could be pinned to try it on the network"),
    })
}

fn try_pool_memory(verbs: &Verbs, memory: Memory) -> Option<Option<std::io::Error>> {
    let sample = Mapping::private(page_size()).ok()?;
    let _pin = Gpu::of(memory).ok()?.pin(sample.range()).ok()?;
    Some(verbs.refusal(&[sample.address()], sample.bytes()))
}

fn avoid(cause: impl Display) -> bool {
    let message = format!(
        "CUDA-pinned host memory is kept from MPI ({cause}); messages are copied through memory \
         that CUDA has not pinned. MPISTAGE_REGISTRATION=pinned overrides this."
    );
    report::detour("pinned memory avoided", format_args!("{message}"));
    if choice::level_once_a_job() == log::Level::Warn {
        static SAID: std::sync::Once = std::sync::Once::new();
        SAID.call_once(|| log::warn!("{message}"));
    }
    false
}
