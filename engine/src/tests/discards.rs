//! RAM that a guest has given back leaves it, and its snapshots, right.

use super::{check, new_store, pool_of, start};
use crate::snapshotter::probe;
use crate::{Options, RestoreMode, Sandbox};

/// The probe checks that what it holds is whole, and that each new page is zeros.
fn take_steps(sandbox: &mut Sandbox, steps: &[&str]) {
    steps.iter().for_each(|step| _ = check(sandbox, step));
}

#[test]
fn a_snapshots_pages_can_be_given_back_in_every_mode() {
    let ((_folder, store), mut first) = (new_store(), start(Options::default().memory(256 << 20)));
    check(&mut first, "hold");
    let full = first.snapshot(&store, "full").unwrap();
    for &mode in RestoreMode::ALL.iter().filter(|&&mode| mode != RestoreMode::Boot) {
        let is_lazy = matches!(mode, RestoreMode::Uffd | RestoreMode::Prefetch);
        if is_lazy && let Err(reason) = probe::userfaultfd().and(probe::io_uring()) {
            eprintln!("SKIPPED {mode}: {reason}");
            continue;
        }
        let mut sandbox = Sandbox::start_with(&full, Options::default().restore(mode)).unwrap();
        take_steps(&mut sandbox, &["held", "scrub", "trim", "held"]);
        take_steps(&mut sandbox.fork().unwrap(), &["held", "hold", "held"]);
        take_steps(&mut sandbox, &["hold", "held"]);
    }
}

#[test]
fn any_order_of_use_discards_and_snapshots_leaves_every_copy_right() {
    let (pool, mut random) = (pool_of(1), fastrand::Rng::with_seed(5));
    let options = Options::default().memory(512 << 20);
    for mut sandbox in [start(options), pool.start(options).unwrap()] {
        for _ in 0..8 {
            take_steps(&mut sandbox, &[random.choice(["hold", "scrub", "trim"]).unwrap()]);
            if random.bool() {
                continue;
            }
            let mut copy = sandbox.fork().unwrap();
            if random.u8(..3) == 0 {
                std::mem::swap(&mut copy, &mut sandbox);
            }
            take_steps(&mut copy, &["held", "hold", "held"]);
        }
    }
}
