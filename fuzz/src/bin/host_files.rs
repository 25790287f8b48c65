//! The program around [`thawbox_fuzz::targets::host_files`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(host_files);
