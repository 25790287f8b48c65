//! Chooses the files of other snapshots that are worth sharing pages with.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use super::sources::Sources;
use crate::format::{Fingerprint, Layer, Place, Reader};

/// Less than a chunk does not pay for another file to open.
const LEAST_SAVED_PAGES: usize = 16;
/// A file may outlive its own snapshot for our sake, so we must use this part of it.
const LEAST_USED_SHARE: usize = 8;

struct Offer<'a> {
    layer: &'a Arc<Layer>,
    /// The fewest pages that it must save.
    threshold: usize,
    slots: HashMap<Fingerprint, u32>,
}

/// Finds slots that seem to hold the pages `wanted` by the new `file`, and adds their files to `sources`.
pub fn choose(
    donors: &[&Reader],
    file: &File,
    wanted: &HashSet<Fingerprint>,
    sources: &mut Sources,
) -> HashMap<Fingerprint, Place> {
    let mut seen = HashSet::new();
    let mut offers: Vec<_> = (donors.iter().flat_map(|donor| &donor.layers))
        .filter(|layer| seen.insert(layer.id()))
        .filter_map(|layer| Offer::of(layer, file, wanted, sources))
        .collect();

    let mut found = HashMap::new();
    loop {
        offers.retain(|offer| offer.slots.len() >= offer.threshold);
        // Among equals, the one that keeps the least alive.
        offers.sort_by_key(|offer| (offer.slots.len(), std::cmp::Reverse(offer.threshold)));
        let Some(best) = offers.pop() else { return found };
        let Some(layer) = sources.admit(best.layer) else { continue };
        found.extend(best.slots.into_iter().map(|(print, slot)| (print, Place { layer, slot })));
        for offer in &mut offers {
            offer.slots.retain(|print, _| !found.contains_key(print));
        }
    }
}

impl<'a> Offer<'a> {
    /// A file that cannot be read offers nothing.
    fn of(
        layer: &'a Arc<Layer>,
        file: &File,
        wanted: &HashSet<Fingerprint>,
        sources: &Sources,
    ) -> Option<Self> {
        let fingerprints = layer.fingerprints().ok()?;
        let threshold = match sources.number_of(layer) {
            // It is needed anyway.
            Some(_) => 1,
            None if would_be_copied(layer, file) => return None,
            None => LEAST_SAVED_PAGES.max(fingerprints.len() / LEAST_USED_SHARE),
        };
        let slots = fingerprints.into_iter().zip(0..).filter(|(print, _)| wanted.contains(print));
        Some(Self { layer, threshold, slots: slots.collect() })
    }
}

/// A copy takes more room than it saves. A snapshot that has no name needs no link.
fn would_be_copied(layer: &Layer, file: &File) -> bool {
    let (Ok(donor), Ok(new)) = (layer.file.metadata(), file.metadata()) else { return true };
    new.nlink() > 0 && (donor.nlink() == 0 || donor.dev() != new.dev())
}
