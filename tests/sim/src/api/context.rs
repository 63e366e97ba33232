//! Contexts and primary contexts.

use super::Out;
use crate::context::{reset, top, with_stack};
use crate::driver::{self, device, lock};
use crate::error::*;
use crate::queue;

export!(
    fn cuDevicePrimaryCtxRetain(out: Out<usize>, ordinal: i32) {
        let mut driver = lock();
        let handle = driver.primary(device(ordinal)?);
        driver.activate(handle)?;
        driver.any_context(handle)?.retained += 1;
        out.set(handle)
    }
    fn cuDevicePrimaryCtxRelease_v2(ordinal: i32) {
        let mut driver = lock();
        let handle = driver.primary(device(ordinal)?);
        let context = driver.any_context(handle)?;
        context.retained = context.retained.checked_sub(1).ok_or(INVALID_CONTEXT)?;
        if context.retained == 0 {
            reset(&mut driver, handle)
        } else {
            Ok(())
        }
    }
    fn cuDevicePrimaryCtxReset_v2(ordinal: i32) {
        let mut driver = lock();
        let handle = driver.primary(device(ordinal)?);
        reset(&mut driver, handle)
    }
    fn cuDevicePrimaryCtxGetState(ordinal: i32, flags: Out<u32>, active: Out<i32>) {
        let mut driver = lock();
        let handle = driver.primary(device(ordinal)?);
        let context = driver.any_context(handle)?;
        flags.set(context.flags)?;
        active.set(context.legacy.is_some().into())
    }
    fn cuDevicePrimaryCtxSetFlags_v2(ordinal: i32, flags: u32) {
        let mut driver = lock();
        let handle = driver.primary(device(ordinal)?);
        driver.any_context(handle)?.flags = flags;
        Ok(())
    }
    fn cuCtxCreate_v2(out: Out<usize>, flags: u32, ordinal: i32) {
        out.set(create(flags, ordinal)?)
    }
    fn cuCtxCreate_v4(out: Out<usize>, _parameters: usize, flags: u32, ordinal: i32) {
        out.set(create(flags, ordinal)?)
    }
    fn cuCtxDestroy_v2(handle: usize) {
        let mut driver = lock();
        require(
            !driver.primaries.values().any(|&primary| primary == handle),
            INVALID_CONTEXT,
        )?;
        with_stack(|stack| stack.pop_if(|top| *top == handle));
        reset(&mut driver, handle)
    }
    fn cuCtxGetCurrent(out: Out<usize>) {
        out.set(top())
    }
    fn cuCtxSetCurrent(handle: usize) {
        if handle != 0 {
            lock().any_context(handle)?;
        }
        with_stack(|stack| {
            stack.pop();
            stack.extend((handle != 0).then_some(handle));
        });
        Ok(())
    }
    fn cuCtxPushCurrent_v2(handle: usize) {
        lock().any_context(handle)?;
        with_stack(|stack| stack.push(handle));
        Ok(())
    }
    fn cuCtxPopCurrent_v2(out: Out<usize>) {
        out.set_if_wanted(with_stack(Vec::pop).ok_or(INVALID_CONTEXT)?);
        Ok(())
    }
    fn cuCtxGetDevice(out: Out<i32>) {
        out.set(lock().current()?.1 as i32)
    }
    fn cuCtxGetFlags(out: Out<u32>) {
        out.set(lock().context(top())?.flags)
    }
    fn cuCtxGetId(handle: usize, id: Out<usize>) {
        driver::since(12000)?;
        let handle = if handle == 0 { top() } else { handle };
        id.set(
            lock()
                .any_context(handle)?
                .legacy
                .ok_or(CONTEXT_IS_DESTROYED)?,
        )
    }
    fn cuCtxGetApiVersion(handle: usize, version: Out<u32>) {
        lock().context(if handle == 0 { top() } else { handle })?;
        version.set(3020)
    }
    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        lock().current()?;
        least.set_if_wanted(0);
        greatest.set_if_wanted(-5);
        Ok(())
    }
    fn cuCtxSynchronize() {
        let mut driver = lock();
        let (context, _) = driver.current()?;
        let streams = driver
            .streams
            .iter()
            .filter(|(_, stream)| stream.context == context);
        let streams: Vec<_> = streams.map(|(&handle, _)| handle).collect();
        streams
            .into_iter()
            .try_for_each(|stream| driver.observe(stream))?;
        queue::wait_for_context(&mut driver, context)
    }
    fn cuCtxEnablePeerAccess(peer: usize, _flags: u32) {
        let mut driver = lock();
        let other = driver.context(peer)?.device;
        let context = driver.context(top())?;
        require(context.device != other, PEER_ACCESS_UNSUPPORTED)?;
        require(
            driver::reaches(context.device, other),
            PEER_ACCESS_UNSUPPORTED,
        )?;
        require(!context.peers.contains(&peer), PEER_ACCESS_ALREADY_ENABLED)?;
        context.peers.push(peer);
        Ok(())
    }
    fn cuCtxDisablePeerAccess(peer: usize) {
        let mut driver = lock();
        let peers = &mut driver.context(top())?.peers;
        require(peers.contains(&peer), PEER_ACCESS_NOT_ENABLED)?;
        peers.retain(|&other| other != peer);
        Ok(())
    }
);

fn create(flags: u32, ordinal: i32) -> Result<usize> {
    let mut driver = lock();
    let handle = driver.new_context(device(ordinal)?);
    driver.activate(handle)?;
    driver.any_context(handle)?.flags = flags;
    with_stack(|stack| stack.push(handle));
    Ok(handle)
}
