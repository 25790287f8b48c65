//! Independent pieces of a build, on several cores.

use std::panic::resume_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{iter, thread};

/// Each holds a VM, and the VMs of one process slow each other.
const MOST_THREADS: usize = 4;

/// The result of `work` for each of `items`, in their order.
pub fn map<T: Sync, R: Send>(items: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let take = || {
        let index = next.fetch_add(1, Ordering::Relaxed);
        items.get(index).map(|item| (index, work(item)))
    };
    let take_all = || Vec::from_iter(iter::from_fn(take));
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        // Whatever a thread that cannot start would have done, the others do.
        let start = |_| thread::Builder::new().spawn_scoped(scope, take_all).ok();
        let others = (1..threads.min(MOST_THREADS).min(items.len())).filter_map(start);
        let (others, mut done) = (Vec::from_iter(others), take_all());
        for other in others {
            done.extend(other.join().unwrap_or_else(|panic| resume_unwind(panic)));
        }
        done.sort_by_key(|&(index, _)| index);
        done.into_iter().map(|(_, result)| result).collect()
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_the_order_of_their_items() {
        let slow_double = |&item: &u64| {
            std::thread::sleep(std::time::Duration::from_millis(item % 3));
            2 * item
        };
        let doubled = super::map(&Vec::from_iter(0..20), slow_double);
        assert_eq!(doubled, Vec::from_iter((0..40).step_by(2)));
    }
}
