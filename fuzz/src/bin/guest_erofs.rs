//! The program around [`thawbox_fuzz::targets::guest_erofs`].

#![cfg_attr(fuzzing, no_main)]

thawbox_fuzz::main!(guest_erofs);
