//! Fuzz targets for all that Thawbox reads and does not trust.
//!
//! Each of the [`targets`] has `run`, which panics on a fault and says whether the input was
//! accepted, and `seeds`, which makes inputs that are.

mod forge;
mod records;
pub mod targets;

use std::path::Path;
use std::{env, fs};

/// A target's `main`: libFuzzer's under `cargo fuzz`, and otherwise [`replay`].
#[macro_export]
macro_rules! main {
    ($target:ident) => {
        use $crate::targets::$target::{run, seeds};

        #[cfg(fuzzing)]
        libfuzzer_sys::fuzz_target!(init: $crate::sow(seeds), |input: &[u8]| {
            run(input);
        });

        #[cfg(not(fuzzing))]
        fn main() {
            $crate::sow(seeds);
            $crate::replay(run);
        }
    };
}

/// Writes a target's seeds into the folder `$THAWBOX_FUZZ_SEEDS`, if that is set.
pub fn sow(seeds: fn() -> Vec<Vec<u8>>) {
    let Some(folder) = env::var_os("THAWBOX_FUZZ_SEEDS") else { return };
    for (number, seed) in seeds().into_iter().enumerate() {
        let path = Path::new(&folder).join(format!("seed-{number}"));
        fs::write(&path, seed).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
    }
}

/// Runs a target on each file that the command line names.
pub fn replay(run: fn(&[u8]) -> bool) {
    for path in env::args_os().skip(1) {
        let input = fs::read(&path).unwrap_or_else(|cause| panic!("{}: {cause}", path.display()));
        println!("{}: {}", path.display(), if run(&input) { "accepted" } else { "refused" });
    }
}

/// Checks that text which may quote an input cannot steer a terminal, or pass for a further line.
#[track_caller]
fn assert_printable(text: impl ToString) {
    let text = text.to_string();
    assert!(!text.contains(char::is_control), "{text:?} has control characters");
}

/// The same for the reason of a failure, which is short and may end in a backtrace.
#[track_caller]
fn assert_reason(text: impl ToString) {
    let text = text.to_string();
    assert!(text.len() <= 128 << 10, "a reason has {} bytes", text.len());
    assert!(text.lines().count() <= 1 + abi::control::MAX_BACKTRACE, "{text:?} has too many lines");
    text.split("\n    at ").for_each(assert_printable);
}
