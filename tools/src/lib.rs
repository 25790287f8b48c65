//! The policy file, and the tools and hosts that it grants.
