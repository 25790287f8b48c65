//! The options for reading a container image.

use std::ffi::OsStr;

use thawbox::Result;
use thawbox_containers::{Limits, Source};

use crate::values;

#[derive(clap::Args)]
#[command(next_help_heading = None)]
pub struct ImageOptions {
    /// Reach the image's registry without TLS, which is otherwise tried only on loopback
    #[arg(long)]
    pub plain_http: bool,
    /// The most that the image's layers may hold, uncompressed
    #[arg(long, value_name = "SIZE", default_value = "16G", value_parser = values::size)]
    max_image_size: u64,
    /// The most files that the image's layers may hold
    #[arg(long, value_name = "COUNT", default_value_t = Limits::default().files)]
    max_image_files: u64,
}

impl ImageOptions {
    pub fn source(&self, text: &OsStr) -> Result<Source> {
        Ok(Source::parse(text)?.plain_http(self.plain_http).limits(self.limits()))
    }

    pub fn limits(&self) -> Limits {
        Limits { bytes: self.max_image_size, files: self.max_image_files }
    }
}
