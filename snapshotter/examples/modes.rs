//! Times each restore mode on a made-up snapshot: `modes STORED_PAGES WORKING_SET_PAGES`.
//!
//! Each round opens the snapshot, restores it, reads the working set while writing a quarter of
//! it, and drops everything. The files stay in the page cache. A guest pays more for each fault.
#![allow(unsafe_code, reason = "touches restored memory through its raw address")]

use std::error::Error;
use std::time::Instant;

use thawbox_snapshotter::{Mode, PAGE_SIZE, Snapshot};

const ROUNDS: usize = 51;

fn main() -> Result<(), Box<dyn Error>> {
    let numbers = std::env::args().skip(1).map(|n| n.parse()).collect::<Result<Vec<u32>, _>>()?;
    let [stored, hot @ (1..)] = numbers[..] else {
        return Err("usage: modes STORED_PAGES WORKING_SET_PAGES".into());
    };
    let working_set: Vec<u32> = (0..hot).map(|index| index * (stored / hot)).collect();
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("example.snap");
    // Equal pages would be stored once.
    let pages = Vec::from_iter((1..=stored).map(|page| page.to_le_bytes().repeat(PAGE_SIZE / 4)));
    Snapshot::create(&path, &pages.concat(), b"", &working_set)?;

    println!("median us     open  restore    touch     drop    total");
    for &mode in Mode::ALL {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            let start = Instant::now();
            let snapshot = Snapshot::open(&path)?;
            let opened = start.elapsed();
            let memory = snapshot.restore(mode)?;
            let restored = start.elapsed();
            for (index, &page) in working_set.iter().enumerate() {
                let byte = memory.as_ptr().wrapping_add(page as usize * PAGE_SIZE);
                // SAFETY: the working set lies inside the memory.
                unsafe {
                    if index % 4 == 0 { byte.write_volatile(2) } else { _ = byte.read_volatile() }
                }
            }
            let touched = start.elapsed();
            drop((memory, snapshot));
            let total = start.elapsed();
            rounds.push([opened, restored - opened, touched - restored, total - touched, total]);
        }
        rounds.sort_by_key(|&[.., total]| total);
        let columns = rounds[ROUNDS / 2].map(|time| format!("{:9}", time.as_micros()));
        println!("{mode:9}{}", columns.concat());
    }
    Ok(())
}
