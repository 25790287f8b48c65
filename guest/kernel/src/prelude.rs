//! The names that nearly every module uses: collections, cells, error numbers and Linux's constants.

pub use alloc::boxed::Box;
pub use alloc::collections::{BTreeMap, BTreeSet, VecDeque};
pub use alloc::rc::{Rc, Weak};
pub use alloc::string::String;
pub use alloc::vec::Vec;
pub use alloc::{format, vec};
pub use core::cell::{Cell, RefCell};
pub use core::ops::Range;

pub use frame::memory::PAGE_SIZE;
pub use linux_raw_sys::general::*;
pub use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

pub use crate::errno::*;
