//! The program around [`thawbox_fuzz::targets::guest_elf`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(guest_elf);
