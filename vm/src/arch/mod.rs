//! All that depends on the kind of CPU. Another kind would be a folder that gives the same names.

#[cfg(not(target_arch = "x86_64"))]
compile_error!("Thawbox runs only on x86-64");

mod x86_64;

pub use x86_64::*;
