//! The program around [`thawbox_fuzz::targets::volume`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(volume);
