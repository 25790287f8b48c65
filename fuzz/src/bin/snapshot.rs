//! The program around [`thawbox_fuzz::targets::snapshot`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(snapshot);
