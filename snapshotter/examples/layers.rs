//! Shows what writing and restoring cost as a snapshot grows: `layers [FOLDER]`.
//!
//! It needs about 3 GiB in the folder, and removes what it writes. Times of writes include their
//! syncs, and restores find the files in the page cache.

use std::error::Error;
use std::path::Path;
use std::time::Instant;
use std::{env, io};

use thawbox_snapshotter::{Draft, Mode, PAGE_SIZE, Snapshot};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const MIB: u32 = 256;

fn main() -> Result<()> {
    let folder =
        tempfile::tempdir_in(env::args_os().nth(1).map_or_else(env::temp_dir, Into::into))?;
    let path = |name: &str| folder.path().join(name);
    let working_set = Vec::from_iter((0..400).map(|index| index * 7));
    let whole = |pages: u32| {
        Draft::new(pages as usize * PAGE_SIZE).working_set(&working_set).pages(0..pages, fill(1))
    };

    println!("{:32}{:>10}{:>10}", "write", "median ms", "own KiB");
    let parent = write("256 MiB", 3, || whole(256 * MIB).finish(path("whole")))?;
    write("compressed", 3, || whole(256 * MIB).compress(true).finish(path("compressed")))?;
    write("shared with a donor", 3, || {
        whole(256 * MIB).share_with([&parent]).finish(path("shared"))
    })?;
    let scattered = || (0..MIB).map(|index| index * 256);
    let layer = || Draft::new(parent.len()).parent(&parent).pages(scattered(), fill(2));
    write("layer of 1 MiB, scattered", 11, || layer().finish(path("layer")))?;
    write("the same, unnamed", 11, || layer().finish_unnamed())?;

    whole(16 * MIB).finish(path("16 MiB"))?;
    whole(1040 * MIB).finish(path("1040 MiB"))?;
    println!(
        "\n{:32}{:>10}{:>10}{:>10}",
        "open and restore, median us", "auto", "uffd", "prefetch"
    );
    for name in ["16 MiB", "1040 MiB", "whole", "layer", "compressed"] {
        let times = [Mode::Auto, Mode::Uffd, Mode::Prefetch].map(|mode| restore(&path(name), mode));
        println!("{name:32}{}", times.map(|time| format!("{time:>10}")).concat());
    }
    Ok(())
}

/// Makes pages that all differ, and that compress to about a half.
fn fill(version: u8) -> impl FnMut(u32, &mut [u8]) -> io::Result<()> {
    move |page, data| {
        let (random, plain) = data.split_at_mut(PAGE_SIZE / 2);
        blake3::Hasher::new()
            .update(&[version])
            .update(&page.to_le_bytes())
            .finalize_xof()
            .fill(random);
        plain.copy_from_slice(&[0; PAGE_SIZE / 2]);
        Ok(())
    }
}

/// The median time in seconds, and the last result. Dropping a result is not timed.
fn median<T>(rounds: usize, work: impl Fn() -> thawbox_snapshotter::Result<T>) -> Result<(f64, T)> {
    let mut times = Vec::new();
    loop {
        let start = Instant::now();
        let result = work()?;
        times.push(start.elapsed());
        if times.len() == rounds {
            times.sort();
            return Ok((times[rounds / 2].as_secs_f64(), result));
        }
    }
}

fn write(
    name: &str,
    rounds: usize,
    finish: impl Fn() -> thawbox_snapshotter::Result<Snapshot>,
) -> Result<Snapshot> {
    let (seconds, snapshot) = median(rounds, finish)?;
    println!("{name:32}{:10.1}{:10}", seconds * 1e3, snapshot.summary()?.own_bytes >> 10);
    Ok(snapshot)
}

fn restore(path: &Path, mode: Mode) -> String {
    let time = median(101, || Snapshot::open(path)?.restore(mode));
    time.map_or("failed".into(), |(seconds, _)| format!("{:.0}", seconds * 1e6))
}
