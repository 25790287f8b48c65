//! Links the binary as the frame requires.

fn main() {
    let arguments = std::env::var("DEP_THAWBOX_FRAME_LINK_ARGS").unwrap_or_default();
    for argument in arguments.split_terminator('\t') {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
