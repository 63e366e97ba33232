//! The probes, and what a fault in each could touch.

use mpistage::route::Class::{self, *};
use mpistage::route::DeviceKind;

use super::probe::{Outcome, Team, collectives, memory, one_sided, p2p};
use super::protocol::Subject;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Veto {
    /// Every class is built on these transfers, and any of them may meet any message.
    Everything,
    Memory(DeviceKind),
    Derived,
    Classes(&'static [Class]),
    AllocatedPinned,
    RegisteredPinned,
    /// The library makes up for it on the native route too.
    Nothing,
}

impl Veto {
    pub fn touches(self, subject: Subject) -> bool {
        match self {
            Self::Everything => true,
            Self::Memory(memory) => subject.memory == memory,
            Self::Derived => subject.derived,
            Self::Classes(classes) => classes.contains(&subject.class),
            Self::AllocatedPinned | Self::RegisteredPinned | Self::Nothing => false,
        }
    }

    pub fn remedy(self) -> String {
        match self {
            Self::Everything => "gives the MPI no device memory".into(),
            Self::Memory(memory) => format!("gives the MPI no {memory} memory"),
            Self::Derived => "packs derived types itself".into(),
            Self::Classes(classes) => {
                let classes = Vec::from_iter(classes.iter().map(Class::to_string));
                format!("takes over {}", classes.join(" and "))
            }
            Self::AllocatedPinned | Self::RegisteredPinned => {
                "copies such buffers through memory that CUDA has not pinned".into()
            }
            Self::Nothing => "waits for that stream itself".into(),
        }
    }
}

/// Probes of one round run side by side, and need the results of the rounds before.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Round {
    First,
    Transfers,
    Families,
    /// It reads the free memory of the whole card.
    Alone,
}

pub struct Probe {
    pub name: &'static str,
    pub title: &'static str,
    pub round: Round,
    pub veto: Veto,
    pub run: fn(&Team) -> Outcome,
}

/// Whether the MPI takes device memory at all.
pub const GATE: &str = "device";
/// Runs once for each GPU that the other probes leave out.
pub const IPC: &str = "ipc";
/// The one probe whose ranks have not started CUDA when they call `MPI_Init`.
pub const LATE_CUDA: &str = "late-cuda";

macro_rules! probes {
    ($($round:ident $name:expr, $title:literal, $veto:expr, $run:expr;)*) => {
        pub const PROBES: &[Probe] = {
            use Veto::*;
            &[$(Probe { name: $name, title: $title, round: Round::$round, veto: $veto, run: $run },)*]
        };
    };
}

probes! {
    First GATE, "small device messages", Everything, p2p::small;
    First "pinned", "pinned host buffers", AllocatedPinned, memory::allocated_pinned;
    First "registered", "registered host buffers", RegisteredPinned, memory::registered_pinned;
    Transfers "windows", "bidirectional windows", Everything, p2p::windows;
    Transfers "sizes", "sizes around thresholds", Everything, p2p::sizes;
    Transfers "early-receive", "data is there when a receive returns", Everything, p2p::early_receive;
    Transfers "early-send", "a buffer is free when a send returns", Everything, p2p::early_send;
    Transfers IPC, "large messages between GPUs (IPC)", Everything, p2p::large;
    Transfers "modes", "send modes, probes, calls without a context", Everything, p2p::modes;
    Transfers "reuse", "reuse of a freed address", Everything, memory::reuse;
    Transfers "reset", "messages after a device reset", Everything, memory::reset;
    Transfers LATE_CUDA, "CUDA started after MPI_Init", Everything, p2p::large;
    Transfers "pool", "pool memory", Memory(DeviceKind::Pool), memory::pool;
    Transfers "vmm", "VMM memory", Memory(DeviceKind::Vmm), memory::vmm;
    Transfers "managed", "managed memory", Memory(DeviceKind::Managed), memory::managed;
    Transfers "stream", "work on the default stream", Nothing, p2p::default_stream;
    Families "datatypes", "derived and scattered types", Derived, p2p::datatypes;
    Families "bottom", "MPI_BOTTOM", Derived, p2p::bottom;
    Families "pack", "MPI_Pack and MPI_Unpack", Classes(&[Pack]), p2p::pack;
    Families "collectives", "collectives", Classes(&[Collective, Reduction]), collectives::blocking_moves;
    Families "reductions", "reductions", Classes(&[Reduction]), collectives::blocking_reductions;
    Families "user-reductions", "user-defined reductions", Classes(&[Reduction]), collectives::user_reductions;
    Families "nonblocking", "nonblocking collectives", Classes(&[Collective, Reduction]), collectives::nonblocking_moves;
    Families "nonblocking-reductions", "nonblocking reductions", Classes(&[Reduction]), collectives::nonblocking_reductions;
    Families "one-sided", "one-sided calls from device memory", Classes(&[OneSided, Window]), one_sided::origins;
    Families "device-window", "windows in device memory", Classes(&[Window]), one_sided::windows;
    Alone "leak", "freed memory is given back", Everything, memory::leak;
}

/// All that the probes can prove. Other classes, and derived types elsewhere, never go native.
pub fn subjects() -> impl Iterator<Item = Subject> {
    let subject = |class, memory, derived| Subject {
        class,
        memory,
        derived,
    };
    let classes = [PointToPoint, Collective, Reduction, OneSided, Window];
    let plain = classes
        .into_iter()
        .flat_map(move |class| DeviceKind::ALL.map(|memory| subject(class, memory, false)));
    let typed = [(Pack, false), (Pack, true), (PointToPoint, true)];
    plain.chain(typed.map(|(class, derived)| subject(class, DeviceKind::Device, derived)))
}
