//! The kernel as the binary that the engine embeds.

#![no_std]
#![no_main]

frame::main!(kernel::main);
