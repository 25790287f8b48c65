//! All of the guest's unsafe code, behind an interface that knows nothing of Linux.
//!
//! A kernel on this frame is an ordinary loop: [`cpu::UserContext::run`] runs user code and
//! returns why it stopped. The kernel runs on [one CPU at a time](cpus), and is never preempted. It runs
//! in user mode, like the programs, because some hosts emulate the privileged mode; only the VM is a
//! security boundary. It must not compute with floating point, whose control words stay the program's.
//!
//! # Making a kernel
//!
//! Its `main.rs` is `#![no_std]`, `#![no_main]` and a call of [`main!`], its `[[bin]]` has
//! `test = false`, and its `build.rs` passes on the frame's link arguments:
//!
//! ```no_run
//! let arguments = std::env::var("DEP_THAWBOX_FRAME_LINK_ARGS").unwrap_or_default();
//! for argument in arguments.split_terminator('\t') {
//!     println!("cargo::rustc-link-arg-bins={argument}");
//! }
//! ```
//!
//! With the feature `hosted`, each thread of an ordinary program gets a machine of its own, with
//! the same allocator and page tables over simulated RAM. No user code runs there.

#![no_std]

extern crate alloc;
#[cfg(feature = "hosted")]
extern crate std;

pub mod arch;
pub mod clock;
pub mod cpu;
pub mod cpus;
#[doc(hidden)]
pub mod global;
pub mod host;
#[cfg_attr(feature = "hosted", path = "hosted.rs")]
#[doc(hidden)]
pub mod machine;
pub mod memory;
mod physical;
pub mod space;
pub mod window;
