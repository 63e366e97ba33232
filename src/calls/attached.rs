//! Buffers for buffered sends (MPI 4.1, section 3.6). Only MPI uses their contents, so one in
//! device memory is simply replaced.

use crate::abi::{Arg, Call, Result};
use crate::pool::Block;
use crate::staged::Staged;
use crate::{cuda, job};
use parking_lot::Mutex;

/// Each replacement, with the address of the application's buffer.
static REPLACED: Mutex<Vec<(Block, usize)>> = Mutex::new(Vec::new());

pub fn attach(call: Call, pointer: Arg, size: Arg) -> Result<()> {
    let (address, size) = (call.word(pointer), call.count(size));
    let memory = cuda::classify(address);
    if size <= 0 || !Staged::concerns(memory) {
        return call.forward();
    }
    if memory.on_device() {
        job::admit_device_buffer(call.mpi);
    }
    let block = Block::take(size as usize, false)?;
    call.forward_with(&[(pointer, block.address())])?;
    let mut replaced = REPLACED.lock();
    // Freeing a communicator detaches its buffer with no call.
    replaced.retain(|&(_, own)| own != address);
    replaced.push((block, address));
    Ok(())
}

pub fn detach(call: Call, pointer: Arg) -> Result<()> {
    let Some(pointer_out) = call.slots(pointer) else {
        return call.forward();
    };
    call.forward()?;
    let (mut replaced, given) = (REPLACED.lock(), pointer_out.read::<usize>(0));
    if let Some(at) = replaced.iter().position(|(own, _)| own.address() == given) {
        pointer_out.write(0, replaced.swap_remove(at).1);
    }
    Ok(())
}
