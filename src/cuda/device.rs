//! What is known of a card. It outlasts a reset.

use std::env;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use cudarc::driver::sys::CUdevice_attribute::{self, *};
use parking_lot::Mutex;

use super::driver::{self, Result, output};
use super::ptx::Target;

pub(super) struct Device {
    pub ordinal: i32,
    pub uuid: [u8; 16],
    pub target: Target,
    pub multiprocessors: u32,
    /// Registered host memory has the same address on the GPU.
    pub maps_host_memory: bool,
    /// The CPU may touch managed memory while a kernel runs.
    pub shares_managed_memory: bool,
    pub under_mps: bool,
    pub users: AtomicUsize,
}

impl Device {
    pub fn get(ordinal: i32) -> Result<Arc<Device>> {
        static KNOWN: Mutex<Vec<Arc<Device>>> = Mutex::new(Vec::new());
        let mut known = KNOWN.lock();
        if let Some(device) = known.iter().find(|device| device.ordinal == ordinal) {
            return Ok(device.clone());
        }
        let device = Arc::new(Device::query(ordinal)?);
        known.push(device.clone());
        Ok(device)
    }

    fn query(ordinal: i32) -> Result<Device> {
        let ask = |name: CUdevice_attribute| {
            // SAFETY: one output.
            output(|value| unsafe { driver::cuDeviceGetAttribute(value, name as u32, ordinal) })
        };
        // Zero is the cautious answer for each.
        let attribute = |name| ask(name).unwrap_or(0) as u32;
        Ok(Device {
            ordinal,
            // SAFETY: one output. This form tells MIG instances apart.
            uuid: output(|uuid| unsafe { driver::cuDeviceGetUuid_v2(uuid, ordinal) })?,
            target: Target::for_capability(attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)),
            multiprocessors: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT).max(1),
            maps_host_memory: attribute(
                CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM,
            ) != 0,
            shares_managed_memory: attribute(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS) != 0,
            under_mps: ask(CU_DEVICE_ATTRIBUTE_MPS_ENABLED)
                .map_or_else(|_| mps_daemon_is_there(), |on| on != 0),
            users: AtomicUsize::new(2),
        })
    }
}

/// Drivers before CUDA 12.3 do not say whether they use MPS; they do if they find its daemon. A wrong
/// guess costs only time.
fn mps_daemon_is_there() -> bool {
    let directory = env::var_os("CUDA_MPS_PIPE_DIRECTORY").unwrap_or("/tmp/nvidia-mps".into());
    Path::new(&directory).join("control").exists()
}
