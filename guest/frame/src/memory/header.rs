//! What the allocator knows of each block of RAM.
//!
//! That is in the block's first frame. A block that is to be a program's huge page needs that frame
//! too, so its header moves to a frame elsewhere, until the host takes the block back.

#![allow(unsafe_code, reason = "block headers live in physical memory")]

use core::cell::Cell;

use abi::layout::{BLOCK, MAX_RAM, PAGE, RAM};
use abi::ring::Shared;

use crate::machine;
use crate::physical::Physical;

const FRAMES_PER_BLOCK: usize = (BLOCK / PAGE) as usize;
/// How many addresses a frame holds.
const PER_INDEX: u64 = PAGE / 8;

crate::global! {
    /// For each run of blocks: 0, or a frame with the address of each header that has moved.
    static INDEXES: [Cell<u64>; (MAX_RAM / BLOCK / PER_INDEX) as usize] = [const { Cell::new(0) }; _];
}

/// A bit for each frame of a block.
pub type Bits = [u64; FRAMES_PER_BLOCK / 64];

/// Any bytes are a valid header.
#[repr(C)]
pub struct Header {
    pub free: [Cell<u64>; FRAMES_PER_BLOCK / 64],
    pub free_count: Cell<usize>,
    /// The free frames that may hold something other than zeros.
    pub stale: [Cell<u64>; FRAMES_PER_BLOCK / 64],
    /// The free frames that have been used since the host was last told of them.
    pub untrimmed: [Cell<u64>; FRAMES_PER_BLOCK / 64],
    pub pool: Cell<usize>,
    pub references: [Cell<u32>; FRAMES_PER_BLOCK],
}

/// The header of the block that holds `address`.
#[inline]
pub fn header(address: u64) -> &'static Header {
    let frame = moved(address).unwrap_or(address & !(BLOCK - 1));
    // SAFETY: this frame is never handed out, so only the allocator reaches it. A block that the
    // heap takes whole is in no pool and has no live frames, so it is not looked at.
    unsafe { &*machine::pointer(frame).cast() }
}

pub fn index_in_block(address: u64) -> usize {
    (address % BLOCK / PAGE) as usize
}

/// The reference count of an allocated frame.
#[inline]
pub fn references(frame: u64) -> &'static Cell<u32> {
    &header(frame).references[index_in_block(frame)]
}

/// Whether the header takes the first frame of `block`.
pub fn is_inside(block: u64) -> bool {
    moved(block).is_none()
}

/// How many frames of `block` can be handed out.
pub fn capacity(block: u64) -> usize {
    FRAMES_PER_BLOCK - usize::from(is_inside(block))
}

/// Makes sure that the header of `block` is outside it, in frames from `allocate`. What it held
/// is lost.
pub fn move_out(block: u64, allocate: impl Fn() -> Option<u64>) -> Option<()> {
    let (index, offset) = slot(block);
    if index.get() == 0 {
        index.set(allocate().inspect(|&frame| Physical.zero(frame, PAGE as usize))?);
    }
    if is_inside(block) {
        Physical.store(index.get() + offset, allocate()?);
    }
    Some(())
}

/// Has the next header of `block` be inside it. Returns the frame that the last had elsewhere.
pub fn move_in(block: u64) -> Option<u64> {
    let (index, offset) = slot(block);
    moved(block).inspect(|_| Physical.store(index.get() + offset, 0))
}

#[inline]
fn moved(address: u64) -> Option<u64> {
    let (index, offset) = slot(address);
    (index.get() != 0).then(|| Physical.load(index.get() + offset)).filter(|&frame| frame != 0)
}

#[inline]
fn slot(address: u64) -> (&'static Cell<u64>, u64) {
    let block = (address - RAM) / BLOCK;
    (&INDEXES[(block / PER_INDEX) as usize], block % PER_INDEX * 8)
}
