//! The functions generated from `table.txt`, and the names that its handlers may use.
#![allow(non_snake_case, non_upper_case_globals, dead_code)]

use super::entry::enter;
use super::files::Access::{Read, Write};
use super::one_sided::Role::{Destination, Fetched, Operand, Source};
use super::packing::Direction::{Pack, Unpack};
use super::{
    attached, collectives, comms, completion, files, lifetime, one_sided, p2p, packing,
    partitioned, requests,
};
use crate::abi::SendMode::{Buffered, Ready, Standard, Synchronous};
use crate::abi::{Arg, Call, Form, Function, Result, Scope, Symbol, Wide};
use crate::collective::Pattern;
use crate::parts::Buffer::{AintW, Counted, Element, Plain, V, W};
use crate::request::Collect::{Consume, Peek};
use crate::staged::Use;
use std::ffi::c_int;

include!(concat!(env!("OUT_DIR"), "/exports.rs"));
