//! Capture of one stream into a graph, and its replay.

use super::Out;
use crate::capture::{Capture, RELAXED, THREAD_MODE, this_thread};
use crate::driver::{lock, new_handle};
use crate::error::*;
use crate::queue::LEGACY;

export!(
    fn cuThreadExchangeStreamCaptureMode(mode: Option<&mut u32>) {
        let mode = mode.filter(|mode| **mode <= RELAXED).ok_or(INVALID_VALUE)?;
        *mode = THREAD_MODE.replace(*mode);
        Ok(())
    }
    fn cuStreamBeginCapture_v2(handle: usize, mode: u32) {
        require(handle > LEGACY, STREAM_CAPTURE_UNSUPPORTED)?;
        require(mode <= RELAXED, INVALID_VALUE)?;
        let mut driver = lock();
        let stream = driver.stream(handle)?;
        let capture = &mut driver.stream_mut(stream).capture;
        require(capture.is_none(), ILLEGAL_STATE)?;
        *capture = Some(Capture {
            mode,
            thread: this_thread(),
            broken: false,
            work: Vec::new(),
        });
        Ok(())
    }
    fn cuStreamIsCapturing(stream: usize, status: Out<u32>) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        require(
            driver.implicit_captures(stream).next().is_none(),
            STREAM_CAPTURE_IMPLICIT,
        )?;
        let capture = driver.streams[&stream].capture.as_ref();
        status.set(capture.map_or(0, |capture| 1 + u32::from(capture.broken)))
    }
    fn cuStreamEndCapture(stream: usize, graph: Out<usize>) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let capture = driver
            .stream_mut(stream)
            .capture
            .take()
            .ok_or(ILLEGAL_STATE)?;
        require(!capture.broken, STREAM_CAPTURE_INVALIDATED)?;
        let handle = new_handle();
        driver.graphs.insert(handle, capture.work);
        graph.set(handle)
    }
    fn cuGraphInstantiateWithFlags(out: Out<usize>, graph: usize, _flags: u64) {
        let mut driver = lock();
        let (handle, work) = (
            new_handle(),
            driver.graphs.get(&graph).ok_or(INVALID_VALUE)?.clone(),
        );
        driver.graphs.insert(handle, work);
        out.set(handle)
    }
    fn cuGraphLaunch(graph: usize, stream: usize) {
        let mut driver = lock();
        let stream = driver.stream(stream)?;
        let work = driver.graphs.get(&graph).ok_or(INVALID_VALUE)?.clone();
        work.into_iter()
            .try_for_each(|work| driver.submit(stream, work, None).map(drop))
    }
    fn cuGraphDestroy(graph: usize) {
        lock().graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE)
    }
    fn cuGraphExecDestroy(graph: usize) {
        lock().graphs.remove(&graph).map(drop).ok_or(INVALID_VALUE)
    }
);
