//! The program around [`thawbox_fuzz::targets::handshake`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(handshake);
