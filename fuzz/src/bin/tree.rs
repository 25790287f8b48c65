//! The program around [`thawbox_fuzz::targets::tree`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(tree);
