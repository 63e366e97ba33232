//! Copies and memsets. Each returns as early as "API synchronization behavior" allows.

use super::{Array, Out};
use crate::driver::{self, Guard, lock};
use crate::error::*;
use crate::memory::{Kind, MEMORY};
use crate::queue::{self, LEGACY};
use crate::work::{Shape, Side, Work};

const HOST: u32 = 1;
const DEVICE: u32 = 2;
const UNIFIED: u32 = 4;

/// How much of a copy from pageable memory may still be on its way when the call returns.
const STAGING: usize = 1 << 20;

#[repr(C)]
pub struct Side2D {
    pub x: usize,
    pub y: usize,
    pub place: Place,
    pub pitch: usize,
}

#[repr(C)]
pub struct Place {
    pub memory_type: u32,
    pub host: usize,
    pub device: usize,
    pub array: usize,
}

#[repr(C)]
pub struct Copy2D {
    pub from: Side2D,
    pub to: Side2D,
    pub width: usize,
    pub height: usize,
}

#[repr(C)]
pub struct Side3D {
    x: usize,
    y: usize,
    z: usize,
    level: usize,
    place: Place,
    reserved: usize,
    pitch: usize,
    height: usize,
}

#[repr(C)]
pub struct Copy3D {
    from: Side3D,
    to: Side3D,
    width: usize,
    height: usize,
    depth: usize,
}

export!(
    fn cuMemcpy(to: usize, from: usize, bytes: usize) {
        line((to, UNIFIED), (from, UNIFIED), bytes, None)
    }
    fn cuMemcpyAsync(to: usize, from: usize, bytes: usize, stream: usize) {
        line((to, UNIFIED), (from, UNIFIED), bytes, Some(stream))
    }
    fn cuMemcpyHtoD_v2(to: usize, from: usize, bytes: usize) {
        line((to, DEVICE), (from, HOST), bytes, None)
    }
    fn cuMemcpyHtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        line((to, DEVICE), (from, HOST), bytes, Some(stream))
    }
    fn cuMemcpyDtoH_v2(to: usize, from: usize, bytes: usize) {
        line((to, HOST), (from, DEVICE), bytes, None)
    }
    fn cuMemcpyDtoHAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        line((to, HOST), (from, DEVICE), bytes, Some(stream))
    }
    fn cuMemcpyDtoD_v2(to: usize, from: usize, bytes: usize) {
        line((to, DEVICE), (from, DEVICE), bytes, None)
    }
    fn cuMemcpyDtoDAsync_v2(to: usize, from: usize, bytes: usize, stream: usize) {
        line((to, DEVICE), (from, DEVICE), bytes, Some(stream))
    }
    fn cuMemcpyPeer(
        to: usize,
        _to_context: usize,
        from: usize,
        _from_context: usize,
        bytes: usize,
    ) {
        line((to, DEVICE), (from, DEVICE), bytes, None)
    }
    fn cuMemcpyPeerAsync(
        to: usize,
        _to_context: usize,
        from: usize,
        _from_context: usize,
        bytes: usize,
        stream: usize,
    ) {
        line((to, DEVICE), (from, DEVICE), bytes, Some(stream))
    }
    fn cuMemcpy2D_v2(copy: Option<&Copy2D>) {
        copy.ok_or(INVALID_VALUE)?.submit(None)
    }
    fn cuMemcpy2DUnaligned_v2(copy: Option<&Copy2D>) {
        copy.ok_or(INVALID_VALUE)?.submit(None)
    }
    fn cuMemcpy2DAsync_v2(copy: Option<&Copy2D>, stream: usize) {
        copy.ok_or(INVALID_VALUE)?.submit(Some(stream))
    }
    fn cuMemcpy3D_v2(copy: Option<&Copy3D>) {
        copy.ok_or(INVALID_VALUE)?.submit(None)
    }
    fn cuMemcpy3DAsync_v2(copy: Option<&Copy3D>, stream: usize) {
        copy.ok_or(INVALID_VALUE)?.submit(Some(stream))
    }
    fn cuMemcpyBatchAsync(
        to: Array<usize>,
        from: Array<usize>,
        bytes: Array<usize>,
        count: usize,
        _attributes: usize,
        _firsts: usize,
        attribute_count: usize,
        _failed: Out<usize>,
        stream: usize,
    ) {
        driver::since(12080)?;
        batch(
            to.get(count)?,
            from.get(count)?,
            bytes.get(count)?,
            attribute_count,
            stream,
        )
    }
    fn cuMemcpyBatchAsync_v2(
        to: Array<usize>,
        from: Array<usize>,
        bytes: Array<usize>,
        count: usize,
        _attributes: usize,
        _firsts: usize,
        attribute_count: usize,
        stream: usize,
    ) {
        driver::since(13000)?;
        batch(
            to.get(count)?,
            from.get(count)?,
            bytes.get(count)?,
            attribute_count,
            stream,
        )
    }
);

macro_rules! memsets {
    ($($type:ty: $line:ident $line_async:ident $rows:ident $rows_async:ident;)*) => {$(export!(
        fn $line(to: usize, value: $type, count: usize) {
            fill(to, 0, &value.to_ne_bytes(), count, 1, None)
        }
        fn $line_async(to: usize, value: $type, count: usize, stream: usize) {
            fill(to, 0, &value.to_ne_bytes(), count, 1, Some(stream))
        }
        fn $rows(to: usize, pitch: usize, value: $type, count: usize, height: usize) {
            fill(to, pitch, &value.to_ne_bytes(), count, height, None)
        }
        fn $rows_async(to: usize, pitch: usize, value: $type, count: usize, height: usize, stream: usize) {
            fill(to, pitch, &value.to_ne_bytes(), count, height, Some(stream))
        }
    );)*};
}

memsets! {
    u8: cuMemsetD8_v2 cuMemsetD8Async cuMemsetD2D8_v2 cuMemsetD2D8Async;
    u16: cuMemsetD16_v2 cuMemsetD16Async cuMemsetD2D16_v2 cuMemsetD2D16Async;
    u32: cuMemsetD32_v2 cuMemsetD32Async cuMemsetD2D32_v2 cuMemsetD2D32Async;
}

/// A side of a copy, with the kind of the driver's memory there.
struct End(Side, Option<Kind>);

impl End {
    fn new(mut side: Side, memory_type: u32, shape: Shape) -> Result<End> {
        let pitch_fits = (shape.width..=i32::MAX as usize).contains(&side.pitch);
        require(
            side.address != 0 && (shape.height == 1 || pitch_fits),
            INVALID_VALUE,
        )?;
        let memory = MEMORY.read();
        if memory.find(side.address).is_none() && !memory.in_window(side.address) {
            require(memory_type != DEVICE, INVALID_VALUE)?;
            return Ok(End(side, None));
        }
        let found = memory
            .span(side.address, side.extent(shape))
            .ok_or(INVALID_VALUE)?;
        require(
            memory_type != HOST || !found.kind.in_window(),
            INVALID_VALUE,
        )?;
        side.allocation = Some(found.id);
        Ok(End(side, Some(found.kind)))
    }

    fn on_host(&self) -> bool {
        self.1.is_none_or(Kind::is_host)
    }
}

impl Place {
    fn end(&self, offset: usize, pitch: usize, plane: usize, shape: Shape) -> Result<End> {
        let start = match self.memory_type {
            HOST => self.host,
            DEVICE | UNIFIED => self.device,
            _ => return Err(INVALID_VALUE),
        };
        End::new(
            Side {
                pitch,
                plane,
                ..Side::at(start + offset)
            },
            self.memory_type,
            shape,
        )
    }
}

impl Copy2D {
    fn submit(&self, stream: Option<usize>) -> Result {
        let shape = Shape {
            width: self.width,
            height: self.height,
            depth: 1,
        };
        let end = |side: &Side2D| {
            side.place
                .end(side.y * side.pitch + side.x, side.pitch, 0, shape)
        };
        copy(shape, stream, || Ok((end(&self.to)?, end(&self.from)?)))
    }
}

impl Copy3D {
    fn submit(&self, stream: Option<usize>) -> Result {
        let shape = Shape {
            width: self.width,
            height: self.height,
            depth: self.depth,
        };
        let end = |side: &Side3D| {
            require(
                shape.depth == 1 || side.height >= shape.height,
                INVALID_VALUE,
            )?;
            let plane = side.pitch * side.height;
            let offset = side.z * plane + side.y * side.pitch + side.x;
            side.place.end(offset, side.pitch, plane, shape)
        };
        copy(shape, stream, || Ok((end(&self.to)?, end(&self.from)?)))
    }
}

fn line(to: (usize, u32), from: (usize, u32), bytes: usize, stream: Option<usize>) -> Result {
    let shape = Shape::line(bytes);
    let end = |(address, memory_type)| End::new(Side::at(address), memory_type, shape);
    copy(shape, stream, || Ok((end(to)?, end(from)?)))
}

/// The copies of a batch have no order among themselves, so these run backwards.
fn batch(
    to: &[usize],
    from: &[usize],
    bytes: &[usize],
    attributes: usize,
    stream: usize,
) -> Result {
    require(
        stream > LEGACY && (1..=to.len()).contains(&attributes),
        INVALID_VALUE,
    )?;
    (0..to.len())
        .rev()
        .try_for_each(|i| line((to[i], UNIFIED), (from[i], UNIFIED), bytes[i], Some(stream)))
}

fn begin(stream: Option<usize>) -> Result<(Guard, usize)> {
    let mut driver = lock();
    driver.current()?;
    let stream = driver.stream(stream.unwrap_or(LEGACY))?;
    Ok((driver, stream))
}

/// Without a stream, this is one of the calls that lack "Async" in their name.
fn copy(shape: Shape, stream: Option<usize>, ends: impl Fn() -> Result<(End, End)>) -> Result {
    let synchronous = stream.is_none();
    let (mut driver, stream) = begin(stream)?;
    if shape.is_empty() {
        return Ok(());
    }
    let (to, from) = ends()?;
    let pageable = to.1.is_none() || from.1.is_none();
    if from.1.is_none() && !to.on_host() {
        return upload(&mut driver, stream, to.0, from.0, shape, synchronous);
    }
    if pageable {
        queue::wait_for_stream(&mut driver, stream)?;
    }
    driver.submit(
        stream,
        Work::Copy {
            from: from.0,
            to: to.0,
            shape,
        },
        None,
    )?;
    let managed = [to.1, from.1].contains(&Some(Kind::Managed));
    let host_visible = to.on_host() || from.on_host() || managed;
    if (synchronous && host_visible) || (pageable && to.on_host() && from.on_host()) {
        queue::wait_for_stream(&mut driver, stream)?;
    }
    Ok(())
}

/// Returns once pageable memory has been read, and before all of it has landed.
fn upload(
    driver: &mut Guard,
    stream: usize,
    mut to: Side,
    mut from: Side,
    mut shape: Shape,
    synchronous: bool,
) -> Result {
    let direct = shape.width.saturating_sub(STAGING);
    let large = direct > 0 && shape.height == 1 && shape.depth == 1;
    if large {
        driver.submit(
            stream,
            Work::Copy {
                from,
                to,
                shape: Shape::line(direct),
            },
            None,
        )?;
        from.address += direct;
        to.address += direct;
        to.allocation = MEMORY.read().find(to.address).map(|found| found.id);
        shape.width = STAGING;
    }
    if large || synchronous {
        queue::wait_for_stream(driver, stream)?;
    }
    let mut rows = Vec::new();
    for row in from.rows(&MEMORY.read(), shape) {
        // SAFETY: the caller vouches for its pageable memory.
        rows.extend_from_slice(unsafe { std::slice::from_raw_parts(row, shape.width) });
    }
    driver
        .submit(stream, Work::Upload { rows, to, shape }, None)
        .map(drop)
}

fn fill(
    to: usize,
    pitch: usize,
    pattern: &[u8],
    count: usize,
    height: usize,
    stream: Option<usize>,
) -> Result {
    let synchronous = stream.is_none();
    let (mut driver, stream) = begin(stream)?;
    let shape = Shape {
        width: count.saturating_mul(pattern.len()),
        height,
        depth: 1,
    };
    if shape.is_empty() {
        return Ok(());
    }
    require((to | pitch).is_multiple_of(pattern.len()), INVALID_VALUE)?;
    let end = End::new(
        Side {
            pitch,
            ..Side::at(to)
        },
        DEVICE,
        shape,
    )?;
    driver.submit(
        stream,
        Work::Fill {
            pattern: pattern.to_vec(),
            to: end.0,
            shape,
        },
        None,
    )?;
    if synchronous && end.on_host() {
        queue::wait_for_stream(&mut driver, stream)?;
    }
    Ok(())
}
