//! Streams and events, and the thread that runs their work late.

use crate::capture::{Capture, this_thread};
use crate::driver::{self, Driver, Guard, new_handle, stale};
use crate::error::*;
use crate::settings::SETTINGS;
use crate::work::{Step, Work};
use parking_lot::{Condvar, MutexGuard};
use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

pub const LEGACY: usize = 1;
const PER_THREAD: usize = 2;

static CHANGED: Condvar = Condvar::new();

/// The point at which a stream has finished its first `count` operations.
#[derive(Clone, Copy)]
pub struct Mark {
    stream: usize,
    count: u64,
}

struct Operation {
    work: Work,
    after: Vec<Mark>,
    due: Instant,
    /// How long it last slept for want of something in memory.
    pause: Duration,
}

#[derive(Default)]
pub struct Stream {
    pub context: usize,
    /// Ordered with the legacy default stream.
    pub blocking: bool,
    pub capture: Option<Capture>,
    pub destroyed: bool,
    queue: VecDeque<Operation>,
    running: bool,
    submitted: u64,
    finished: u64,
}

impl Stream {
    pub fn new(context: usize, blocking: bool) -> Stream {
        Stream {
            context,
            blocking,
            ..Stream::default()
        }
    }

    fn idle(&self) -> bool {
        self.finished == self.submitted
    }
}

pub struct Event {
    pub context: usize,
    pub timed: bool,
    pub recorded: Option<(Mark, Arc<OnceLock<Instant>>)>,
}

impl Driver {
    pub fn add_stream(&mut self, stream: Stream) -> usize {
        self.streams.retain(|_, old| !(old.destroyed && old.idle()));
        let handle = new_handle();
        self.streams.insert(handle, stream);
        handle
    }

    pub fn stream_mut(&mut self, stream: usize) -> &mut Stream {
        self.streams
            .get_mut(&stream)
            .unwrap_or_else(|| stale("stream", stream))
    }

    /// The stream that a caller's handle stands for.
    pub fn stream(&mut self, handle: usize) -> Result<usize> {
        if handle > PER_THREAD {
            let stream = self.stream_mut(handle);
            if stream.destroyed {
                stale("stream", handle);
            }
            let context = stream.context;
            return self.context(context).map(|_| handle);
        }
        let (current, _) = self.current()?;
        if handle <= LEGACY {
            return self.context(current)?.legacy.ok_or(CONTEXT_IS_DESTROYED);
        }
        if let Some(&stream) = self.context(current)?.per_thread.get(&this_thread()) {
            return Ok(stream);
        }
        let stream = self.add_stream(Stream::new(current, true));
        self.context(current)?
            .per_thread
            .insert(this_thread(), stream);
        Ok(stream)
    }

    pub fn event(&mut self, handle: usize) -> Result<&mut Event> {
        require(handle != 0, INVALID_HANDLE)?;
        let context = self
            .events
            .get(&handle)
            .unwrap_or_else(|| stale("event", handle))
            .context;
        self.context(context)?;
        self.events.get_mut(&handle).ok_or(INVALID_HANDLE)
    }

    fn ends(&self, include: impl Fn(usize, &Stream) -> bool) -> Vec<Mark> {
        self.streams
            .iter()
            .filter(|&(&handle, stream)| !stream.idle() && include(handle, stream))
            .map(|(&stream, found)| Mark {
                stream,
                count: found.submitted,
            })
            .collect()
    }

    pub fn context_work(&self, context: usize) -> Vec<Mark> {
        self.ends(|_, stream| stream.context == context)
    }

    /// The unfinished work that a wait for `stream` covers.
    pub fn stream_work(&self, stream: usize) -> Vec<Mark> {
        let context = self.streams[&stream].context;
        let legacy = self.contexts[&context].legacy == Some(stream);
        self.ends(|handle, other| {
            handle == stream || (legacy && other.blocking && other.context == context)
        })
    }

    pub fn reached(&self, mark: &Mark) -> bool {
        self.streams
            .get(&mark.stream)
            .is_none_or(|stream| stream.finished >= mark.count)
    }

    pub fn submit(&mut self, stream: usize, work: Work, after: Option<Mark>) -> Result<Mark> {
        self.break_implicit_captures(stream)?;
        let Stream {
            context, blocking, ..
        } = self.streams[&stream];
        let legacy = self.contexts[&context].legacy;
        let mut waits = self.ends(|handle, other| {
            let ordered = blocking && other.blocking && other.context == context;
            ordered && handle != stream && (legacy == Some(stream) || legacy == Some(handle))
        });
        waits.extend(after);
        let target = self.stream_mut(stream);
        if let Some(capture) = &mut target.capture {
            require(!capture.broken, STREAM_CAPTURE_INVALIDATED)?;
            capture.work.push(work);
            return Ok(Mark { stream, count: 0 });
        }
        // Uneven delays let one stream overtake another.
        let delay = match work {
            Work::Timestamp(_) => Duration::ZERO,
            _ => SETTINGS.delay.mul_f32(0.5 + fastrand::f32()),
        };
        let due = Instant::now() + delay;
        target.queue.push_back(Operation {
            work,
            after: waits,
            due,
            pause: Duration::ZERO,
        });
        target.submitted += 1;
        if target.queue.len() == 1 {
            CHANGED.notify_all();
        }
        Ok(Mark {
            stream,
            count: target.submitted,
        })
    }

    /// Cancels the delay of just the work that `marks` need. Everything else stays late.
    fn hurry(&mut self, marks: &[Mark]) {
        let now = Instant::now();
        let mut marks = marks.to_vec();
        let mut hurried = std::collections::HashMap::new();
        while let Some(mark) = marks.pop() {
            let Some(stream) = self.streams.get_mut(&mark.stream) else {
                continue;
            };
            let started = stream.finished + u64::from(stream.running);
            let needed = mark.count.saturating_sub(started) as usize;
            let done: &mut usize = hurried.entry(mark.stream).or_default();
            for operation in stream.queue.iter_mut().take(needed).skip(*done) {
                operation.due = operation.due.min(now);
                marks.extend(&operation.after);
            }
            *done = needed.max(*done);
        }
    }

    fn next_due(&self) -> Option<(Instant, usize)> {
        let heads = self.streams.iter().filter(|(_, stream)| !stream.running);
        heads
            .filter_map(|(&handle, stream)| Some((stream.queue.front()?, handle)))
            .filter(|(head, _)| head.after.iter().all(|mark| self.reached(mark)))
            .map(|(head, handle)| (head.due, handle))
            .min()
    }

    fn finish(&mut self, stream: usize) {
        let stream = self.stream_mut(stream);
        stream.running = false;
        stream.finished += 1;
        CHANGED.notify_all();
    }
}

/// The device's thread.
pub fn serve() {
    let mut driver = driver::lock();
    while driver::running().is_ok() {
        advance(&mut driver);
    }
}

/// Waits for `marks`, running work on this thread to spare a switch.
pub fn wait(driver: &mut Guard, marks: &[Mark]) {
    driver.hurry(marks);
    while !marks.iter().all(|mark| driver.reached(mark)) {
        advance(driver);
    }
}

pub fn wait_for_stream(driver: &mut Guard, stream: usize) -> Result {
    driver.observe(stream)?;
    let (marks, context) = (driver.stream_work(stream), driver.streams[&stream].context);
    wait(driver, &marks);
    driver.context(context).map(drop)
}

pub fn wait_for_context(driver: &mut Guard, context: usize) -> Result {
    let marks = driver.context_work(context);
    wait(driver, &marks);
    driver.context(context).map(drop)
}

/// Removes a context's streams with their work.
pub fn abandon(driver: &mut Guard, context: usize) {
    loop {
        driver
            .streams
            .retain(|_, stream| stream.context != context || stream.running);
        let mut left = driver
            .streams
            .values_mut()
            .filter(|stream| stream.context == context);
        let Some(stream) = left.next() else { break };
        stream.queue.clear();
        CHANGED.wait(driver);
    }
    CHANGED.notify_all();
}

/// Runs one step of the work that is due first, or sleeps until there may be some.
fn advance(driver: &mut Guard) {
    match driver.next_due() {
        Some((due, stream)) if due <= Instant::now() => run(driver, stream),
        Some((due, _)) => drop(CHANGED.wait_until(driver, due)),
        None => CHANGED.wait(driver),
    }
}

fn run(driver: &mut Guard, handle: usize) {
    let stream = driver.stream_mut(handle);
    let mut operation = stream.queue.pop_front().expect("the stream had work due");
    stream.running = true;
    let context = stream.context;
    if driver.contexts[&context].failure.is_some() {
        return driver.finish(handle);
    }
    if let Work::HostFunction(..) = operation.work {
        // It may block, and other streams must go on meanwhile.
        std::thread::spawn(move || {
            operation.work.step();
            driver::lock().finish(handle);
        });
        return;
    }
    operation.pause = match MutexGuard::unlocked_fair(driver, || operation.work.step()) {
        Step::Finished => return driver.finish(handle),
        Step::Failed(error) => {
            driver
                .contexts
                .entry(context)
                .and_modify(|context| context.failure = Some(error));
            return driver.finish(handle);
        }
        Step::Advanced => Duration::ZERO,
        Step::Blocked => {
            (operation.pause * 5 / 4).clamp(Duration::from_micros(50), Duration::from_millis(2))
        }
    };
    operation.due = Instant::now() + operation.pause;
    let stream = driver.stream_mut(handle);
    stream.running = false;
    stream.queue.push_front(operation);
    CHANGED.notify_all();
}
