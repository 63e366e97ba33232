//! Initialisation, errors, entry points and devices.

use super::{Out, Text};
use crate::driver::{self, device};
use crate::error::{self, *};
use crate::settings::{MULTIPROCESSORS, SETTINGS, THREADS_PER_MULTIPROCESSOR};
use std::ffi::{CString, c_char};

export_always!(
    fn cuInit(flags: u32) {
        require(flags == 0, INVALID_VALUE)?;
        driver::start()
    }
    fn cuDriverGetVersion(version: Out<i32>) {
        version.set(SETTINGS.version)
    }
    fn cuGetErrorName(code: i32, name: Out<*const c_char>) {
        error_name(code, name)
    }
    fn cuGetErrorString(code: i32, text: Out<*const c_char>) {
        error_name(code, text)
    }
    fn cuGetProcAddress(name: Text, function: Out<usize>, version: i32, _flags: u64) {
        let found = entry_point(name.get()?, version);
        function.set(found)?;
        require(found != 0, NOT_FOUND)
    }
    fn cuGetProcAddress_v2(
        name: Text,
        function: Out<usize>,
        version: i32,
        _flags: u64,
        status: Out<u32>,
    ) {
        let found = entry_point(name.get()?, version);
        status.set_if_wanted(u32::from(found == 0));
        function.set(found)
    }
);

export!(
    fn cuDeviceGetCount(count: Out<i32>) {
        count.set(SETTINGS.visible.len() as i32)
    }
    fn cuDeviceGet(handle: Out<i32>, ordinal: i32) {
        handle.set(device(ordinal)? as i32)
    }
    fn cuDeviceGetName(name: *mut u8, room: i32, ordinal: i32) {
        device(ordinal)?;
        write_text("simulated GPU", name, room)
    }
    fn cuDeviceGetPCIBusId(id: *mut u8, room: i32, ordinal: i32) {
        write_text(&format!("0000:{:02X}:00.0", bus(ordinal)?), id, room)
    }
    fn cuDeviceGetUuid(out: Out<[u8; 16]>, ordinal: i32) {
        out.set(uuid(ordinal)?)
    }
    fn cuDeviceGetUuid_v2(out: Out<[u8; 16]>, ordinal: i32) {
        out.set(uuid(ordinal)?)
    }
    fn cuDeviceTotalMem_v2(bytes: Out<usize>, ordinal: i32) {
        device(ordinal)?;
        bytes.set(SETTINGS.memory)
    }
    fn cuDeviceGetAttribute(value: Out<i32>, which: i32, ordinal: i32) {
        value.set(attribute(which, bus(ordinal)?)?)
    }
    fn cuDeviceCanAccessPeer(can: Out<i32>, ordinal: i32, peer: i32) {
        can.set((driver::reaches(device(ordinal)?, device(peer)?) && ordinal != peer).into())
    }
);

fn error_name(code: i32, out: Out<*const c_char>) -> Result {
    let name = error::name(code);
    out.set(name.map_or(std::ptr::null(), |name| name.as_ptr()))?;
    require(name.is_some(), INVALID_VALUE)
}

/// The newest form of `name` that a program built for `version` expects, or zero.
fn entry_point(name: &str, version: i32) -> usize {
    let (first, second) = match name {
        "cuMemcpyBatchAsync" => (12080, 13000),
        "cuGetProcAddress" => (0, 12000),
        "cuCtxGetId" => (12000, 0),
        _ => (0, 0),
    };
    let version = version.min(SETTINGS.version);
    [(second.max(first), "_v2"), (first, "")]
        .into_iter()
        .filter(|&(since, _)| version >= since)
        .filter_map(|(_, suffix)| CString::new(format!("{name}{suffix}")).ok())
        // SAFETY: both names are C strings, and the handle is this library's own.
        .map(|symbol| unsafe {
            let own = libc::dlopen(
                c"libcuda.so.1".as_ptr(),
                libc::RTLD_LAZY | libc::RTLD_NOLOAD,
            );
            libc::dlsym(own, symbol.as_ptr()) as usize
        })
        .find(|&address| address != 0)
        .unwrap_or(0)
}

fn bus(ordinal: i32) -> Result<u8> {
    Ok(SETTINGS.visible[device(ordinal)?] as u8 + 1)
}

fn uuid(ordinal: i32) -> Result<[u8; 16]> {
    let mut uuid = *b"simulated GPU #0";
    uuid[15] = bus(ordinal)?;
    Ok(uuid)
}

fn write_text(text: &str, out: *mut u8, room: i32) -> Result {
    require(!out.is_null() && room > 0, INVALID_VALUE)?;
    let length = text.len().min(room as usize - 1);
    // SAFETY: the caller has `room` bytes there.
    unsafe {
        out.copy_from(text.as_ptr(), length);
        out.add(length).write(0);
    }
    Ok(())
}

fn attribute(which: i32, bus: u8) -> Result<i32> {
    Ok(match which {
        1..=3 => 1024,           // threads in a block, and along its x and y
        4 => 64,                 // threads along z
        5 | 11 => i32::MAX,      // blocks along x; pitch of a copy
        6 | 7 => 65535,          // blocks along y and z
        8 | 81 | 97 => 48 << 10, // shared memory
        10 => 32,                // warp size
        12 | 82 => 65536,        // registers
        13 => 1_000_000,         // clock in kHz
        16 => MULTIPROCESSORS as i32,
        33 => bus.into(),
        38 => 4 << 20, // L2 cache
        39 => THREADS_PER_MULTIPROCESSOR as i32,
        40 => 2,   // copy engines
        75 => 9,   // major compute capability
        106 => 32, // blocks on a multiprocessor
        // Mapped host memory, concurrent kernels, unified addresses, managed memory, host
        // registration, VMM with file descriptors, pools, and streams' memory operations.
        15 | 19 | 31 | 41 | 83 | 89 | 91 | 99 | 102 | 103 | 115 => 1,
        92..=94 => (SETTINGS.version < 12000).into(),
        122 | 123 if SETTINGS.version >= 11070 => 1,
        133 if SETTINGS.version >= 12030 => SETTINGS.mps.into(),
        _ if (1..=119).contains(&which) => 0,
        120..=147 if SETTINGS.version >= 12030 => 0,
        _ => return Err(INVALID_VALUE),
    })
}
