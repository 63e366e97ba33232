//! A buffer's parts as the fewest regions that can each be copied in one go.

use super::Use;
use crate::abi::{Message, Mpi, Result};
use crate::cuda::{self, Memory};
use crate::layout::{self, Region};
use crate::parts::{self, Types};
use smallvec::SmallVec;

pub struct Piece {
    pub region: Region,
    pub is_read: bool,
    pub is_written: bool,
    /// If it has landed before the end of the round, a hash of what its stand-in held.
    pub landed: Option<u64>,
}

pub type Pieces = SmallVec<Piece, 2>;

/// Neighbouring parts that are used alike.
struct Run {
    message: Message,
    access: (bool, bool),
    memory: Memory,
    extent: isize,
    /// No copy may cross the end of an allocation.
    limit: usize,
}

/// The pieces in the order of the parts. Those that the call leaves alone are there too, since MPI
/// may count on room for them.
pub fn of(mpi: &Mpi, usage: &Use) -> Result<Pieces> {
    use super::Which::{All, None};
    let mut pieces = Pieces::new();
    let mut add = |message: Message, (is_read, is_written), memory| -> Result<()> {
        let Message {
            address,
            count,
            datatype,
        } = message;
        let region = layout::describe(mpi, address, count, datatype, memory)?;
        if region.bytes > 0 {
            pieces.push(Piece {
                region,
                is_read,
                is_written,
                landed: Option::None,
            });
        }
        Ok(())
    };
    let access = |index| (usage.reads.has(index), usage.writes.has(index));
    let is_uniform =
        !usage.is_partitioned && matches!((usage.reads, usage.writes), (All | None, All | None));
    match usage.parts.whole().filter(|_| is_uniform) {
        Some(whole) => add(whole, access(0), usage.memory)?,
        _ => {
            let mut last = Option::<Run>::None;
            let parts = usage.parts.iter().enumerate();
            for (index, part) in parts.filter(|(_, part)| part.count != 0) {
                let joins = |run: &mut Run| !usage.is_partitioned && run.join(part, access(index));
                if !last.as_mut().is_some_and(joins)
                    && let Some(run) = last.replace(Run::new(mpi, usage, part, access(index)))
                {
                    add(run.message, run.access, run.memory)?;
                }
            }
            if let Some(run) = last {
                add(run.message, run.access, run.memory)?;
            }
        }
    }
    if let Some(result) = usage.result {
        add(result, (false, true), usage.memory)?;
    }
    Ok(pieces)
}

impl Run {
    fn new(mpi: &Mpi, usage: &Use, message: Message, access: (bool, bool)) -> Run {
        let memory = match access {
            (false, false) => Memory::HOST,
            _ => parts::locate(mpi, message),
        };
        // Listed parts may be separate variables. A derived type's allocations are found later.
        let is_one_variable = usage.parts.displacements.is_none()
            || matches!(usage.parts.types, Types::Same(..))
                && memory.on_device()
                && !layout::is_predefined(mpi, message.datatype);
        let limit = if is_one_variable {
            usize::MAX
        } else {
            cuda::allocation(message.address).map_or(0, |allocation| allocation.end)
        };
        Run {
            extent: parts::extent(mpi, message.datatype),
            message,
            access,
            memory,
            limit,
        }
    }

    fn join(&mut self, part: Message, access: (bool, bool)) -> bool {
        let own = &mut self.message;
        let reach = (own.count as isize).wrapping_mul(self.extent);
        let follows = part.address == own.address.wrapping_add_signed(reach)
            && part.address < self.limit
            && (part.datatype, access) == (own.datatype, self.access)
            && own.count.min(part.count) > 0;
        if follows {
            own.count = own.count.saturating_add(part.count);
        }
        follows
    }
}
