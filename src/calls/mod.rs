//! The intercepted functions. `table.txt` lists them; the modules here read their arguments and
//! write their results.

mod attached;
mod buffers;
mod collectives;
mod comms;
mod completion;
mod entry;
mod exports;
mod files;
mod lifetime;
mod one_sided;
mod p2p;
mod packing;
mod partitioned;
mod queries;
mod reach;
mod requests;
