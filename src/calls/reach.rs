//! Whether a call stays on this node, which decides the verdicts that it needs.

use crate::abi::{Call, Handle, Mpi, Scope};
use crate::express::Comm;
use crate::route::{Class, Reach};
use crate::sync::Guarded;
use rustc_hash::{FxBuildHasher, FxHashMap};

pub fn of(call: Call, class: Class) -> Reach {
    match call.scope() {
        _ if class == Class::Pack => Reach::Node,
        Scope::Comm(comm) if Comm::of(comm).is_some_and(|comm| comm.is_on_node()) => Reach::Node,
        Scope::Window(window) if is_on_node(call.mpi, window) => Reach::Node,
        _ => Reach::Anywhere,
    }
}

/// Whether all of a window's ranks are on this node. Only a job with a verdict asks.
static ON_NODE: Guarded<FxHashMap<Handle, bool>> =
    Guarded::new(FxHashMap::with_hasher(FxBuildHasher));

fn is_on_node(mpi: &Mpi, window: Handle) -> bool {
    if let Some(known) = ON_NODE.with(|windows| windows.get(&window).copied()) {
        return known;
    }
    let (Some(world), Ok(ranks)) = (Comm::of(mpi.handles.comm_world), mpi.world_ranks_of(window))
    else {
        return false;
    };
    let answer = ranks.into_iter().all(|rank| world.is_near(rank));
    ON_NODE.with(|windows| windows.insert(window, answer));
    answer
}

pub fn forget_window(window: Handle) {
    ON_NODE.with(|windows| windows.remove(&window));
}
