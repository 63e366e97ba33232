//! Streams, events, host functions and streams' memory operations.

use super::{Array, Out};
use crate::driver::{Driver, lock, new_handle};
use crate::error::*;
use crate::memory::{Kind, MEMORY};
use crate::queue::{self, Event, Mark, Stream};
use crate::work::{Condition, Side, Word, Work};
use std::sync::{Arc, OnceLock};

const NON_BLOCKING: u32 = 1;
const DISABLE_TIMING: u32 = 2;

export!(
    fn cuStreamCreate(out: Out<usize>, flags: u32) {
        out.set(create(flags)?)
    }
    fn cuStreamCreateWithPriority(out: Out<usize>, flags: u32, _priority: i32) {
        out.set(create(flags)?)
    }
    fn cuStreamDestroy_v2(handle: usize) {
        let mut driver = lock();
        require(driver.stream(handle)? == handle, INVALID_HANDLE)?;
        let stream = driver.stream_mut(handle);
        stream.destroyed = true;
        stream.capture = None;
        Ok(())
    }
    fn cuStreamGetCtx(stream: usize, out: Out<usize>) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        out.set(driver.streams[&stream].context)
    }
    fn cuStreamGetFlags(stream: usize, out: Out<u32>) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        out.set(if driver.streams[&stream].blocking {
            0
        } else {
            NON_BLOCKING
        })
    }
    fn cuStreamQuery(stream: usize) {
        query(|driver| {
            let stream = driver.stream(stream)?;
            driver.observe(stream)?;
            Ok(driver.stream_work(stream).is_empty())
        })
    }
    fn cuStreamSynchronize(stream: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        driver.unsafe_in_capture()?;
        queue::wait_for_stream(&mut driver, stream)
    }
    fn cuStreamWaitEvent(stream: usize, event: usize, _flags: u32) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let mark = recorded(&mut driver, event)?;
        driver
            .submit(stream, Work::Timestamp(Arc::default()), mark)
            .map(drop)
    }
    fn cuLaunchHostFunc(stream: usize, function: Option<extern "C" fn(usize)>, argument: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let work = Work::HostFunction(function.ok_or(INVALID_VALUE)?, argument);
        driver.submit(stream, work, None).map(drop)
    }
    fn cuEventCreate(out: Out<usize>, flags: u32) {
        let mut driver = lock();
        let (context, _) = driver.current()?;
        require(flags < 8, INVALID_VALUE)?;
        let (handle, timed) = (new_handle(), flags & DISABLE_TIMING == 0);
        driver.events.insert(
            handle,
            Event {
                context,
                timed,
                recorded: None,
            },
        );
        out.set(handle)
    }
    fn cuEventDestroy_v2(event: usize) {
        let mut driver = lock();
        driver.event(event)?;
        driver.events.remove(&event);
        Ok(())
    }
    fn cuEventRecord(event: usize, stream: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        require(
            driver.streams[&stream].context == driver.event(event)?.context,
            INVALID_HANDLE,
        )?;
        let time = Arc::new(OnceLock::new());
        let mark = driver.submit(stream, Work::Timestamp(time.clone()), None)?;
        driver.event(event)?.recorded = Some((mark, time));
        Ok(())
    }
    fn cuEventQuery(event: usize) {
        query(|driver| Ok(recorded(driver, event)?.is_none_or(|mark| driver.reached(&mark))))
    }
    fn cuEventSynchronize(event: usize) {
        let mut driver = lock();
        driver.unsafe_in_capture()?;
        let (mark, context) = (recorded(&mut driver, event)?, driver.event(event)?.context);
        queue::wait(&mut driver, mark.as_slice());
        driver.context(context).map(drop)
    }
    fn cuEventElapsedTime(milliseconds: Out<f32>, start: usize, end: usize) {
        milliseconds.set(elapsed(start, end)?)
    }
    fn cuEventElapsedTime_v2(milliseconds: Out<f32>, start: usize, end: usize) {
        milliseconds.set(elapsed(start, end)?)
    }
);

/// One element of a batch of memory operations.
#[repr(C)]
pub struct MemoryOperation {
    kind: u32,
    address: usize,
    value: u64,
    flags: u32,
    padding: [u64; 2],
}

const WAIT_32: u32 = 1;
const WRITE_32: u32 = 2;
const WAIT_64: u32 = 4;
const WRITE_64: u32 = 5;

macro_rules! memory_operations {
    ($($kind:ident $type:ty: $($name:ident)*;)*) => {$($(export!(
        fn $name(stream: usize, address: usize, value: $type, flags: u32) {
            operate(stream, $kind, address, value.into(), flags)
        }
    );)*)*};
}

memory_operations! {
    WAIT_32 u32: cuStreamWaitValue32 cuStreamWaitValue32_v2;
    WRITE_32 u32: cuStreamWriteValue32 cuStreamWriteValue32_v2;
    WAIT_64 u64: cuStreamWaitValue64 cuStreamWaitValue64_v2;
    WRITE_64 u64: cuStreamWriteValue64 cuStreamWriteValue64_v2;
}

export!(
    fn cuStreamBatchMemOp_v2(
        stream: usize,
        count: u32,
        operations: Array<MemoryOperation>,
        _flags: u32,
    ) {
        require(count < 256, INVALID_VALUE)?;
        let mut operations = operations.get(count as usize)?.iter();
        operations.try_for_each(|one| operate(stream, one.kind, one.address, one.value, one.flags))
    }
);

fn create(flags: u32) -> Result<usize> {
    let mut driver = lock();
    let (context, _) = driver.current()?;
    require(flags <= NON_BLOCKING, INVALID_VALUE)?;
    Ok(driver.add_stream(Stream::new(context, flags != NON_BLOCKING)))
}

fn recorded(driver: &mut Driver, event: usize) -> Result<Option<Mark>> {
    Ok(driver
        .event(event)?
        .recorded
        .as_ref()
        .map(|(mark, _)| *mark))
}

fn query(finished: impl FnOnce(&mut Driver) -> Result<bool>) -> Result {
    let mut driver = lock();
    driver.unsafe_in_capture()?;
    if finished(&mut driver)? {
        return Ok(());
    }
    drop(driver);
    // The device is a thread, and may need this core.
    std::thread::yield_now();
    Err(NOT_READY)
}

fn elapsed(start: usize, end: usize) -> Result<f32> {
    let mut driver = lock();
    let mut time = |event| {
        let event = driver.event(event)?;
        let (_, time) = event
            .recorded
            .as_ref()
            .filter(|_| event.timed)
            .ok_or(INVALID_HANDLE)?;
        time.get().copied().ok_or(NOT_READY)
    };
    Ok((time(end)? - time(start)?).as_secs_f32() * 1e3)
}

fn operate(stream: usize, kind: u32, address: usize, value: u64, flags: u32) -> Result {
    let mut driver = lock();
    driver.current()?;
    let stream = driver.stream(stream)?;
    let bytes = if kind < WAIT_64 { 4 } else { 8 };
    let view = driver.view(driver.streams[&stream].context);
    let allocation = view
        .find(&MEMORY.read(), address)
        .filter(|found| found.kind != Kind::Managed && address + bytes <= found.range.end)
        .map(|found| found.id);
    require(
        allocation.is_some() && address.is_multiple_of(bytes),
        INVALID_VALUE,
    )?;
    let word = Word {
        place: Side {
            allocation,
            ..Side::at(address)
        },
        bytes,
    };
    let conditions = [
        Condition::AtLeast,
        Condition::Equal,
        Condition::And,
        Condition::Nor,
    ];
    let work = match (kind, flags) {
        (WRITE_32 | WRITE_64, 0 | 1) => Work::Write(word, value),
        (WAIT_32 | WAIT_64, 0..4) => Work::Await(word, value, conditions[flags as usize]),
        _ => return Err(INVALID_VALUE),
    };
    driver.submit(stream, work, None).map(drop)
}
