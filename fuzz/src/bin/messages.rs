//! The program around [`thawbox_fuzz::targets::messages`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(messages);
