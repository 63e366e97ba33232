//! Legacy IPC handles.

use super::Out;
use super::allocate::{ALIGNMENT, free};
use crate::driver::{lock, reaches};
use crate::error::*;
use crate::memory::{self, Allocation, Kind, MEMORY, Physical};
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Handle {
    process: u32,
    descriptor: i32,
    bytes: usize,
    /// Makes the handles of two allocations at one address differ.
    id: u64,
    unused: [u8; 40],
}

export!(
    fn cuIpcGetMemHandle(out: Out<Handle>, address: usize) {
        lock().current()?;
        let mut memory = MEMORY.write();
        let found = memory
            .find_mut(address)
            .filter(|found| found.kind == Kind::Plain);
        let found = found.ok_or(INVALID_VALUE)?;
        let physical = match found.physical.take() {
            Some(physical) => physical,
            None => Arc::new(move_to_file(found)?),
        };
        out.set(Handle {
            process: std::process::id(),
            descriptor: found.physical.insert(physical).file.as_raw_fd(),
            bytes: found.range.len(),
            id: found.id,
            unused: [0; 40],
        })
    }
    fn cuIpcOpenMemHandle_v2(out: Out<usize>, handle: Handle, _flags: u32) {
        let Handle {
            process,
            descriptor,
            bytes,
            ..
        } = handle;
        let (context, device) = lock().current()?;
        require(process != std::process::id(), INVALID_CONTEXT)?;
        let physical = Physical::open(&format!("/proc/{process}/fd/{descriptor}"))?;
        require(reaches(device, physical.device), MAP_FAILED)?;
        require(
            ALIGNMENT.saturating_add(bytes) <= physical.bytes,
            INVALID_VALUE,
        )?;
        let mut memory = MEMORY.write();
        let pages = memory.reserve(ALIGNMENT + bytes)?;
        let start = pages.start + ALIGNMENT;
        memory::back(pages, Some(&physical.file))?;
        memory.insert(Allocation::new(
            Kind::Opened,
            start..start + bytes,
            physical.device,
            context,
        ));
        out.set(start)
    }
    fn cuIpcCloseMemHandle(address: usize) {
        free(address, &[Kind::Opened])
    }
);

/// Plain memory costs a descriptor only once it is exported.
fn move_to_file(allocation: &Allocation) -> Result<Physical> {
    let (pages, device) = (allocation.pages(), allocation.device);
    let file = Physical::create_file(device, pages.len())?;
    let start = allocation.backing(pages.start) as *const u8;
    // SAFETY: the pages are mapped, and no stream runs while the caller holds the allocation.
    let contents = unsafe { std::slice::from_raw_parts(start, pages.len()) };
    file.write_all_at(contents, 0).map_err(|_| OUT_OF_MEMORY)?;
    memory::back(pages.clone(), Some(&file))?;
    Ok(Physical {
        file,
        bytes: pages.len(),
        device,
        exportable: true,
        _charge: None,
    })
}
