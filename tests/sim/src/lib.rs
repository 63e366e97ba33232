//! A `libcuda.so.1` that needs no GPU and is strict where a card is forgiving.
//!
//! Device addresses fault when the CPU touches them. Asynchronous work lands late, in stream
//! order, from a thread of the driver's own. What the driver's documentation leaves undefined,
//! such as a stale handle or a kernel's stray access, ends the process with a message, so that no
//! fallback in the caller can hide it. `README.md` lists the settings.

mod api;
mod capture;
mod context;
mod driver;
mod error;
mod faults;
mod memory;
mod ptx;
mod queue;
mod settings;
mod work;
