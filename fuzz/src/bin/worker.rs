//! The program around [`thawbox_fuzz::targets::worker`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(worker);
