//! The simulated machine, from the environment.

use crate::error::die;
use std::sync::LazyLock;
use std::time::Duration;

pub const MAX_GPUS: usize = 16;
pub const MULTIPROCESSORS: u32 = 2;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;

pub struct Settings {
    /// The machine's number for each device ordinal.
    pub visible: Vec<usize>,
    pub peer_access: bool,
    pub mps: bool,
    pub version: i32,
    pub memory: usize,
    /// How many device addresses there are. Valgrind has no room for the default.
    pub window: usize,
    pub pinned: usize,
    pub delay: Duration,
}

pub static SETTINGS: LazyLock<Settings> = LazyLock::new(|| {
    let gpus = number("CUDA_SIM_GPUS", 1).min(MAX_GPUS);
    let memory = number("CUDA_SIM_MEMORY", 16 << 30);
    Settings {
        visible: visible(std::env::var("CUDA_VISIBLE_DEVICES").ok().as_deref(), gpus),
        peer_access: number("CUDA_SIM_PEER_ACCESS", 1) != 0,
        mps: number("CUDA_SIM_MPS", 0) != 0,
        version: number("CUDA_SIM_VERSION", 13000) as i32,
        memory,
        window: MAX_GPUS * memory.next_multiple_of(1 << 30),
        pinned: number("CUDA_SIM_PINNED", usize::MAX),
        delay: Duration::from_micros(number("CUDA_SIM_DELAY_US", 200) as u64),
    }
});

fn number(variable: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(variable) else {
        return default;
    };
    match parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())
    {
        Ok(value) => value as usize,
        Err(error) => die(format_args!("{variable}={text}: {error}")),
    }
}

/// As on a card, the list ends at its first invalid entry.
fn visible(list: Option<&str>, gpus: usize) -> Vec<usize> {
    let Some(list) = list else {
        return (0..gpus).collect();
    };
    list.split(',')
        .map_while(|entry| entry.trim().parse().ok().filter(|&gpu| gpu < gpus))
        .collect()
}

#[test]
fn the_visible_list_ends_at_an_invalid_entry() {
    assert_eq!(visible(None, 2), [0, 1]);
    assert_eq!(visible(Some("2, 0,-1,1"), 3), [2, 0]);
    assert_eq!(visible(Some(""), 3), []);
}
