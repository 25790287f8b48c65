//! A tiny kernel that tests the frame in a real VM.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

extern crate alloc;

frame::main!(serve);

fn serve() -> ! {
    loop {
        frame::host::log(format_args!("{}", frame::cpu::describe()));
        frame::host::idle(None);
    }
}
