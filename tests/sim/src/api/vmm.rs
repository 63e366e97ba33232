//! Virtual memory management.

use super::{Array, Out};
use crate::driver::{device, new_handle, reaches};
use crate::error::*;
use crate::memory::{self, Allocation, Charge, GARBAGE, Kind, MEMORY, Memory, Physical};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

const GRANULE: usize = 2 << 20;
const FILE_DESCRIPTOR: u32 = 1;

#[repr(C)]
pub struct Location {
    pub kind: u32,
    pub id: i32,
}

impl Location {
    fn device(&self) -> Result<usize> {
        require(self.kind == 1, INVALID_VALUE)?;
        device(self.id)
    }
}

#[repr(C)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
    pub rest: [u64; 2],
}

#[repr(C)]
pub struct Access {
    pub location: Location,
    pub flags: u32,
}

export!(
    fn cuMemGetAllocationGranularity(
        out: Out<usize>,
        properties: Option<&Properties>,
        _option: u32,
    ) {
        properties.ok_or(INVALID_VALUE)?.location.device()?;
        out.set(GRANULE)
    }
    fn cuMemAddressReserve(
        out: Out<usize>,
        bytes: usize,
        alignment: usize,
        _hint: usize,
        flags: u64,
    ) {
        let alignment = alignment.max(GRANULE);
        require(
            whole_granules(bytes) && alignment.is_power_of_two() && flags == 0,
            INVALID_VALUE,
        )?;
        let mut memory = MEMORY.write();
        let taken = memory.reserve(bytes.saturating_add(alignment))?;
        let start = taken.start.next_multiple_of(alignment);
        memory
            .reservations
            .insert(start, (start..start + bytes, taken));
        out.set(start)
    }
    fn cuMemAddressFree(address: usize, bytes: usize) {
        let mut memory = MEMORY.write();
        let (range, taken) = memory
            .reservations
            .get(&address)
            .ok_or(INVALID_VALUE)?
            .clone();
        require(
            range.len() == bytes && memory.overlapping(range).is_none(),
            INVALID_VALUE,
        )?;
        memory.reservations.remove(&address);
        memory.unreserve(taken);
        Ok(())
    }
    fn cuMemCreate(out: Out<usize>, bytes: usize, properties: Option<&Properties>, flags: u64) {
        let properties = properties.ok_or(INVALID_VALUE)?;
        require(
            whole_granules(bytes) && properties.kind == 1 && flags == 0,
            INVALID_VALUE,
        )?;
        require(properties.handle_types <= FILE_DESCRIPTOR, NOT_SUPPORTED)?;
        let device = properties.location.device()?;
        let _charge = Some(Charge::device(device, bytes)?);
        let file = Physical::create_file(device, bytes)?;
        let garbage = vec![GARBAGE; 128 << 10];
        for offset in [0, bytes - garbage.len()] {
            file.write_all_at(&garbage, offset as u64)
                .map_err(|_| OUT_OF_MEMORY)?;
        }
        let exportable = properties.handle_types == FILE_DESCRIPTOR;
        out.set(add_handle(Physical {
            file,
            bytes,
            device,
            exportable,
            _charge,
        }))
    }
    fn cuMemRelease(handle: usize) {
        MEMORY
            .write()
            .handles
            .remove(&handle)
            .map(drop)
            .ok_or(INVALID_VALUE)
    }
    fn cuMemMap(address: usize, bytes: usize, offset: usize, handle: usize, flags: u64) {
        let mut memory = MEMORY.write();
        let physical = memory.handles.get(&handle).ok_or(INVALID_VALUE)?.clone();
        require(
            whole_granules(bytes) && whole_granules(address) && flags == 0,
            INVALID_VALUE,
        )?;
        require(bytes <= physical.bytes, INVALID_VALUE)?;
        require(offset == 0 && bytes == physical.bytes, NOT_SUPPORTED)?;
        let range = address..address + bytes;
        let reservation = memory.reservations.range(..=address).next_back();
        let reserved = reservation.is_some_and(|(_, (reserved, _))| range.end <= reserved.end);
        require(
            reserved && memory.overlapping(range.clone()).is_none(),
            INVALID_VALUE,
        )?;
        memory::back(range.clone(), Some(&physical.file))?;
        let mapping = memory.insert(Allocation::new(Kind::Vmm, range, physical.device, 0));
        mapping.physical = Some(physical);
        Ok(())
    }
    fn cuMemUnmap(address: usize, bytes: usize) {
        let mut memory = MEMORY.write();
        let starts = mappings(&memory, address, bytes)?;
        starts
            .into_iter()
            .try_for_each(|start| memory.free(start, &[Kind::Vmm]))
    }
    fn cuMemSetAccess(address: usize, bytes: usize, grants: Array<Access>, count: usize) {
        let mut memory = MEMORY.write();
        for start in mappings(&memory, address, bytes)? {
            let mapping = memory.find_mut(start).ok_or(INVALID_VALUE)?;
            for grant in grants.get(count)? {
                let device = grant.location.device()?;
                require(reaches(device, mapping.device), INVALID_DEVICE)?;
                mapping.access &= !(1 << device);
                mapping.access |= u32::from(grant.flags != 0) << device;
            }
        }
        Ok(())
    }
    fn cuMemGetAccess(flags: Out<u64>, location: Option<&Location>, address: usize) {
        let device = location.ok_or(INVALID_VALUE)?.device()?;
        let access = MEMORY.read().find(address).ok_or(INVALID_VALUE)?.access;
        flags.set(if access & 1 << device == 0 { 0 } else { 3 })
    }
    fn cuMemRetainAllocationHandle(out: Out<usize>, address: usize) {
        let mut memory = MEMORY.write();
        let mapping = memory.find(address).filter(|found| found.kind == Kind::Vmm);
        let physical = mapping
            .and_then(|found| found.physical.clone())
            .ok_or(INVALID_VALUE)?;
        let handle = new_handle();
        memory.handles.insert(handle, physical);
        out.set(handle)
    }
    fn cuMemGetAllocationPropertiesFromHandle(out: Out<Properties>, handle: usize) {
        let memory = MEMORY.read();
        let physical = memory.handles.get(&handle).ok_or(INVALID_VALUE)?;
        out.set(Properties {
            kind: 1,
            handle_types: physical.exportable.into(),
            location: Location {
                kind: 1,
                id: physical.device as i32,
            },
            rest: [0; 2],
        })
    }
    fn cuMemExportToShareableHandle(out: Out<i32>, handle: usize, kind: u32, flags: u64) {
        let memory = MEMORY.read();
        let physical = memory.handles.get(&handle).ok_or(INVALID_VALUE)?;
        require(
            physical.exportable && kind == FILE_DESCRIPTOR && flags == 0,
            INVALID_VALUE,
        )?;
        out.set(
            physical
                .file
                .try_clone()
                .map_err(|_| OPERATING_SYSTEM)?
                .into_raw_fd(),
        )
    }
    fn cuMemImportFromShareableHandle(out: Out<usize>, descriptor: usize, kind: u32) {
        require(kind == FILE_DESCRIPTOR, NOT_SUPPORTED)?;
        out.set(add_handle(Physical::open(&format!(
            "/proc/self/fd/{descriptor}"
        ))?))
    }
);

fn whole_granules(bytes: usize) -> bool {
    bytes > 0 && bytes.is_multiple_of(GRANULE)
}

fn add_handle(physical: Physical) -> usize {
    let handle = new_handle();
    MEMORY.write().handles.insert(handle, Arc::new(physical));
    handle
}

/// The starts of the whole mappings that make up exactly this range.
fn mappings(memory: &Memory, mut address: usize, bytes: usize) -> Result<Vec<usize>> {
    let end = address.checked_add(bytes).ok_or(INVALID_VALUE)?;
    let mut starts = Vec::new();
    while address < end {
        let found = memory.find(address).ok_or(INVALID_VALUE)?;
        require(
            found.kind == Kind::Vmm && found.range.start == address,
            INVALID_VALUE,
        )?;
        starts.push(address);
        address = found.range.end;
    }
    require(address == end && bytes > 0, INVALID_VALUE)?;
    Ok(starts)
}
