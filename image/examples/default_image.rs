//! Writes the default set as an image: `cargo run --example default_image -- FILE`.

use std::error::Error;
use std::fs::File;

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::args_os().nth(1).ok_or("usage: default_image FILE")?;
    let (tree, summary) = thawbox_image::host::default_tree()?;
    tree.write_erofs(&File::create(path)?, &mut |_, _| {})?;
    println!("{summary}");
    Ok(())
}
