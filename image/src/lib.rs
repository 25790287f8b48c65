//! Turns host programs and folders into read-only EROFS root file systems.
