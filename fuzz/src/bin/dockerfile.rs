//! The program around [`thawbox_fuzz::targets::dockerfile`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(dockerfile);
