//! What a guest may ask of the host. This is the empty set, which refuses every call.

use std::path::PathBuf;
use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

/// The tools that a sandbox may call.
#[derive(Clone, Debug, Default)]
pub struct Tools {}

pub(crate) struct Grant;

pub(crate) struct Pending(Option<Vec<u8>>);

impl Tools {
    pub(crate) fn grant(&self) -> Grant {
        Grant
    }
}

impl Grant {
    pub(crate) fn begin(&self, request: Vec<u8>, _: &Waker) -> Pending {
        let refusal = "-unknown_tool -\nthis sandbox has no tools; --policy grants them";
        Pending(Some(if request.starts_with(b"\n") { "+[]" } else { refusal }.into()))
    }

    pub(crate) fn env(&self) -> &[(String, String)] {
        &[]
    }

    pub(crate) fn files(&self) -> &[(PathBuf, Arc<[u8]>)] {
        &[]
    }

    pub(crate) fn ports(&self) -> Vec<u16> {
        Vec::new()
    }

    pub(crate) fn serve(&self, _: u16, _: crate::Connection) {}
}

impl Pending {
    pub(crate) fn poll(&mut self) -> Option<Vec<u8>> {
        self.0.take()
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        None
    }
}
