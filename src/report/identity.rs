//! Tells this build of the library from the others that a target directory may hold.

use std::any::TypeId;
use std::mem;

/// Names this build in the log. It differs with the source's place, the profile and the flags.
pub const BUILD: &str = concat!(env!("CARGO_PKG_VERSION"), ", build ", env!("BUILD_HASH"));

struct OwnType;

/// Differs with the versions and features of the dependencies, which a build script cannot see.
#[used]
static DEPENDENCIES: TypeId = TypeId::of::<OwnType>();

/// Only the file of this build holds both.
pub fn marks() -> [Vec<u8>; 2] {
    // SAFETY: a `TypeId` is a hash of this size, with no padding.
    let hash: [u8; 16] = unsafe { mem::transmute(DEPENDENCIES) };
    [BUILD.into(), hash.into()]
}
