//! Makes files of each format from records, with right checksums around whatever the records say.

pub mod elf;
pub mod guest;
pub mod snapshot;
pub mod tree;
pub mod worker;
