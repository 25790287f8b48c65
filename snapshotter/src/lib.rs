//! Stores memory snapshots and puts them back into a mapping.
