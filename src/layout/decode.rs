//! Follows a datatype's constructors down to predefined types.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::definition::{self, Definition, nth_or_only};
use super::inquiry::{self, Facts};
use super::twin::Signature;
use super::{Layout, Overflow};
use crate::abi::{Error, Handle, Mpi, Result};

/// The most constructors that may lie between a datatype and a predefined one. It bounds the
/// recursion of everything that walks a layout.
const MOST_LEVELS: usize = 256;

impl From<Overflow> for Error {
    fn from(overflow: Overflow) -> Error {
        Error::failed(overflow)
    }
}

#[derive(Clone)]
pub struct Decoded {
    pub layout: Arc<Layout>,
    pub signature: Signature,
    levels: usize,
}

pub fn decode(mpi: &Mpi, datatype: Handle) -> Result<Decoded> {
    let mut decoder = Decoder {
        mpi,
        seen: FxHashMap::default(),
        owned: Vec::new(),
    };
    let decoded = decoder.visit(datatype, 0);
    for handle in decoder.owned {
        inquiry::release(mpi, handle);
    }
    decoded
}

struct Decoder<'a> {
    mpi: &'a Mpi,
    seen: FxHashMap<Handle, Decoded>,
    /// Freed only at the end, so that no handle in `seen` is reused.
    owned: Vec<Handle>,
}

impl Decoder<'_> {
    fn visit(&mut self, datatype: Handle, depth: usize) -> Result<Decoded> {
        let seen = self.seen.get(&datatype);
        if depth + seen.map_or(0, |seen| seen.levels) > MOST_LEVELS {
            return Err(Error::refused(
                self.mpi.numbers.err_type,
                format_args!(
                    "a datatype for device memory is nested more than {MOST_LEVELS} levels deep; \
                     build it from fewer constructors"
                ),
            ));
        }
        if let Some(seen) = seen {
            return Ok(seen.clone());
        }
        let facts = Facts::of(datatype)?;
        let decoded = if facts.size == 0 || facts.is_predefined(self.mpi) {
            let shape = definition::predefined(facts.size, facts.true_bounds.len())?;
            Decoded {
                layout: Arc::new(Layout::new(shape, facts.extent)),
                signature: Signature::predefined(self.mpi, datatype, &facts),
                levels: 0,
            }
        } else {
            self.derived(datatype, &facts, depth)?
        };
        self.seen.insert(datatype, decoded.clone());
        Ok(decoded)
    }

    fn derived(&mut self, datatype: Handle, facts: &Facts, depth: usize) -> Result<Decoded> {
        let contents = facts.contents(self.mpi, datatype)?;
        if contents.owned {
            self.owned.extend(&contents.old);
        }
        let old = contents.old.iter().map(|&old| self.visit(old, depth + 1));
        let old = old.collect::<Result<Vec<_>>>()?;
        let layouts: Vec<&Layout> = old.iter().map(|old| &*old.layout).collect();
        let shape = contents.definition.shape(&layouts)?;
        if shape.size() != facts.size {
            return Err(Error::failed(format_args!(
                "this MPI gives {} bytes to a datatype that has {} by the standard; \
                 pack the data into a contiguous buffer",
                facts.size,
                shape.size()
            )));
        }
        let signature = match (&contents.definition, &old[..]) {
            (Definition::Blocks { lengths, .. }, [_, _, ..]) => {
                let members = old.iter().enumerate();
                Signature::sequence(
                    members.map(|(n, old)| old.signature.times(*nth_or_only(lengths, n))),
                )
            }
            _ => old[0].signature.times(facts.size / old[0].layout.size()),
        };
        Ok(Decoded {
            // The extent is MPI's own, since padding and resizing decide it.
            layout: Arc::new(Layout::new(shape, facts.extent)),
            signature,
            levels: 1 + old.iter().map(|old| old.levels).max().unwrap_or(0),
        })
    }
}
