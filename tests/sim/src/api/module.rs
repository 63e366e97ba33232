//! Modules and kernel launches.

use super::{Array, Out, Text};
use crate::driver::{lock, new_handle, stale};
use crate::error::*;
use crate::ptx::{self, Grid, Kernel, Launch};
use crate::settings::{SETTINGS, THREADS_PER_MULTIPROCESSOR};
use crate::work::Work;
use std::sync::Arc;

export!(
    fn cuModuleLoadData(out: Out<usize>, image: Text) {
        out.set(load(image)?)
    }
    fn cuModuleLoadDataEx(
        out: Out<usize>,
        image: Text,
        _count: u32,
        _options: usize,
        _values: usize,
    ) {
        out.set(load(image)?)
    }
    fn cuModuleUnload(module: usize) {
        let mut driver = lock();
        let context = driver
            .modules
            .remove(&module)
            .unwrap_or_else(|| stale("module", module));
        driver.functions.retain(|_, (owner, _)| *owner != module);
        crate::queue::wait_for_context(&mut driver, context)
    }
    fn cuModuleGetFunction(out: Out<usize>, module: usize, name: Text) {
        let (driver, name) = (lock(), name.get()?);
        if !driver.modules.contains_key(&module) {
            stale("module", module);
        }
        let mut functions = driver.functions.iter();
        let found = functions.find(|(_, (owner, kernel))| *owner == module && kernel.name == name);
        out.set(*found.ok_or(NOT_FOUND)?.0)
    }
    fn cuOccupancyMaxActiveBlocksPerMultiprocessor(
        blocks: Out<u32>,
        _function: usize,
        threads: u32,
        _shared: usize,
    ) {
        blocks.set(
            THREADS_PER_MULTIPROCESSOR
                .checked_div(threads)
                .ok_or(INVALID_VALUE)?
                .min(32),
        )
    }
    fn cuLaunchKernel(
        function: usize,
        blocks_x: u32,
        blocks_y: u32,
        blocks_z: u32,
        threads_x: u32,
        threads_y: u32,
        threads_z: u32,
        _shared: u32,
        stream: usize,
        arguments: Array<Array<u8>>,
        extra: usize,
    ) {
        require(extra == 0, NOT_SUPPORTED)?;
        let mut driver = lock();
        let (context, _) = driver.current()?;
        let stream = driver.stream(stream)?;
        let found = driver.functions.get(&function).cloned();
        let (module, kernel) = found.unwrap_or_else(|| stale("function", function));
        let owners = [driver.modules[&module], driver.streams[&stream].context];
        require(owners == [context; 2], INVALID_HANDLE)?;
        let (blocks, threads) = (
            [blocks_x, blocks_y, blocks_z],
            [threads_x, threads_y, threads_z],
        );
        let in_block = threads.into_iter().fold(1, u32::saturating_mul);
        require(
            (1..=kernel.max_threads.min(1024)).contains(&in_block),
            INVALID_VALUE,
        )?;
        require(
            !blocks.contains(&0) && blocks_x <= i32::MAX as u32,
            INVALID_VALUE,
        )?;
        require(blocks_y.max(blocks_z) <= 65535, INVALID_VALUE)?;
        let parameters = parameters(&kernel, &arguments)?;
        let launch = Launch {
            kernel,
            blocks,
            threads,
            parameters,
            view: driver.view(context),
        };
        driver
            .submit(stream, Work::Kernel(Box::new(Grid::new(launch))), None)
            .map(drop)
    }
);

fn load(image: Text) -> Result<usize> {
    let text = image.get().ok().filter(|text| text.contains(".target"));
    let module = ptx::parse(text.ok_or(INVALID_IMAGE)?).unwrap_or_else(|why| die(why));
    // Driver 11.4 reads PTX 7.4, 12.0 reads 8.0, and so on.
    let newest = (SETTINGS.version / 1000 - 4) * 10 + SETTINGS.version % 1000 / 10;
    require(module.version as i32 <= newest, UNSUPPORTED_PTX_VERSION)?;
    let mut driver = lock();
    let (context, _) = driver.current()?;
    driver.unsafe_in_capture()?;
    let handle = new_handle();
    driver.modules.insert(handle, context);
    for kernel in module.kernels {
        driver
            .functions
            .insert(new_handle(), (handle, Arc::new(kernel)));
    }
    Ok(handle)
}

fn parameters(kernel: &Kernel, arguments: &Array<Array<u8>>) -> Result<Vec<u8>> {
    let Some(last) = kernel.parameters.last() else {
        return Ok(Vec::new());
    };
    require(last.end <= 4096, INVALID_VALUE)?;
    let mut bytes = vec![0; last.end];
    for (place, argument) in kernel
        .parameters
        .iter()
        .zip(arguments.get(kernel.parameters.len())?)
    {
        bytes[place.clone()].copy_from_slice(argument.get(place.len())?);
    }
    Ok(bytes)
}
