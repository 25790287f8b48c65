//! The program around [`thawbox_fuzz::targets::archive`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(archive);
