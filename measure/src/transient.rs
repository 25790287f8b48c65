//! Templates that a benchmark makes for itself. They are in the user's store, so on the user's disk.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use thawbox::Store;

const PREFIX: &str = "bench-";
const SUFFIX: &str = "-for-a-moment";

/// A name that nothing else has. Its template is removed when this is dropped.
pub struct Transient<'a> {
    store: &'a Store,
    pub name: String,
}

impl<'a> Transient<'a> {
    pub fn new(store: &'a Store) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let number = COUNT.fetch_add(1, Ordering::Relaxed);
        Self { store, name: format!("{PREFIX}{}-{number}{SUFFIX}", std::process::id()) }
    }
}

impl Drop for Transient<'_> {
    fn drop(&mut self) {
        // If it stays, the next benchmark tries again.
        let _ = self.store.remove(&self.name);
    }
}

/// Removes those of any benchmark that was killed.
pub fn remove_abandoned(store: &Store) {
    for name in store.list().unwrap_or_default().iter().filter(|name| is_abandoned(name)) {
        let _ = store.remove(name);
    }
}

fn is_abandoned(name: &str) -> bool {
    let numbers = name.strip_prefix(PREFIX).and_then(|it| it.strip_suffix(SUFFIX)?.split_once('-'));
    let owner = numbers.and_then(|(pid, _)| pid.parse::<u32>().ok());
    owner.is_some_and(|pid| !Path::new("/proc").join(pid.to_string()).exists())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_template_of_a_benchmark_that_has_gone_is_abandoned() {
        let folder = tempfile::tempdir().unwrap();
        assert!(!is_abandoned(&Transient::new(&Store::at(folder.path())).name));
        assert!(is_abandoned("bench-99999999-0-for-a-moment"));
        for name in ["bench-99999999-0", "bench-mine-0-for-a-moment", "default"] {
            assert!(!is_abandoned(name), "{name}");
        }
    }
}
