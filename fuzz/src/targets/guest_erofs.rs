//! The guest kernel's EROFS reader, and the file system over it.
//!
//! The input is an image from its superblock on. Zeros fill its last page.

use kernel::SeenFile;
use thawbox_image::Tree;

use crate::forge::tree::{change, crowd, image, sample};
use crate::records::{record, records};

const SUPERBLOCK: usize = 1024;

/// Reads every file of one input, and says whether its root has any.
pub fn run(input: &[u8]) -> bool {
    let mut image = [&[0; SUPERBLOCK], input].concat();
    image.resize(image.len().next_multiple_of(frame::memory::PAGE_SIZE), 0);
    read(&image).is_some_and(|files| files.len() > 1)
}

#[expect(unsafe_code, reason = "the kernel takes its image to last for ever")]
pub(super) fn read(image: &[u8]) -> Option<Vec<SeenFile>> {
    // SAFETY: `read_image` keeps nothing of an image, and returns only copies.
    unsafe { frame::memory::with_image(image, kernel::read_image) }
}

/// Images that the builder writes, less their final zeros.
pub fn seeds() -> Vec<Vec<u8>> {
    let seed = |input: Vec<u8>| {
        let mut tree = Tree::new();
        change(&mut tree, &records(&input));
        let mut image = image(&tree).split_off(SUPERBLOCK);
        while image.pop_if(|last| *last == 0).is_some() {}
        image
    };
    let without_data = [sample(), record(b'r', &[b"/second"]), record(b'r', &[b"/usr"])].concat();
    [sample(), crowd(), without_data].map(seed).into()
}
