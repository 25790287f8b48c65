//! Each target accepts all its seeds, and survives the inputs in `kept/` that once broke it.

use std::fs;
use std::path::Path;

use thawbox_fuzz::targets;

fn replay(name: &str, run: fn(&[u8]) -> bool, seeds: Vec<Vec<u8>>) {
    // A refused seed leaves its fuzzer at the first check, with nothing to show for it.
    assert!(!seeds.is_empty() && !run(&[]));
    for (number, seed) in seeds.iter().enumerate() {
        assert!(run(seed), "seed {number} is refused");
    }
    for entry in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("kept")).unwrap() {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|target| target == name) {
            println!("{}", path.display());
            run(&fs::read(path).unwrap());
        }
    }
}

macro_rules! targets {
    ($($name:ident)*) => {$(
        #[test]
        fn $name() {
            replay(stringify!($name), targets::$name::run, targets::$name::seeds());
        }
    )*};
}

targets!(
    archive dockerfile guest_elf guest_erofs handshake host_files messages snapshot tree volume worker
);
