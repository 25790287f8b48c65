//! Shows a build or a transfer: a bar on a terminal, and elsewhere only the lines worth keeping.

use std::io::{self, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use thawbox::Progress;
use thawbox_builder::Event;

use crate::console::say;

/// Costs nothing until something is reported, and leaves no bar behind.
pub struct Meter<'a> {
    template: &'a str,
    bar: Option<ProgressBar>,
    /// A command's output has stopped short of the end of a line.
    is_in_line: bool,
}

impl<'a> Meter<'a> {
    pub fn new(template: &'a str) -> Self {
        Self { template, bar: None, is_in_line: false }
    }

    pub fn show(&mut self, progress: Progress) {
        let name = self.template;
        match progress {
            Progress::Waiting => {
                self.line(format!("waiting for another process to build {name:?}"))
            }
            Progress::Collecting => self.spin("finding the host's programs"),
            Progress::Collected(summary) => {
                self.line(format!("building the template {name:?} with {summary}"))
            }
            Progress::Adding(what) => {
                self.line(format!("adding {what}"));
                self.spin("working");
            }
            Progress::Running(command) => self.line(format!("running {command:?}")),
            Progress::Note(note) => self.line(note.into()),
            Progress::Fetching { done, total } => self.fill("downloading", done, total),
            Progress::Unpacking { done, total } => self.fill("reading", done, total),
            Progress::Image { done, total } => self.fill("writing the image", done, total),
            Progress::Snapshot => self.spin("taking the snapshot"),
            _ => {}
        }
    }

    pub fn show_event(&mut self, event: Event) {
        match event {
            Event::Step { title, is_cached: true } => self.line(format!("{title} (cached)")),
            Event::Step { title, .. } => self.line(title.into()),
            Event::Progress(progress) => self.show(progress),
            Event::Output(bytes) => {
                self.bar.take().inspect(ProgressBar::finish_and_clear);
                self.is_in_line = !bytes.ends_with(b"\n");
                // There is nowhere to report a failure.
                let _ = io::stderr().write_all(bytes);
            }
        }
    }

    pub fn fill(&mut self, work: &'static str, done: u64, total: u64) {
        if !self.bar.as_ref().is_some_and(|it| it.length() == Some(total) && it.message() == work) {
            self.clear();
        }
        let bar = self.bar.get_or_insert_with(|| {
            let layout = "{msg} [{bar:30}] {bytes} of {total_bytes}";
            let style = ProgressStyle::with_template(layout).expect("the layout is valid");
            ProgressBar::new(total).with_style(style.progress_chars("=> ")).with_message(work)
        });
        bar.set_position(done);
    }

    fn spin(&mut self, message: &'static str) {
        self.clear();
        let spinner = self.bar.insert(ProgressBar::new_spinner().with_message(message));
        if !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(100));
        }
    }

    fn line(&mut self, message: String) {
        self.clear();
        say(message);
    }

    fn clear(&mut self) {
        if std::mem::take(&mut self.is_in_line) {
            let _ = io::stderr().write_all(b"\n");
        }
        self.bar.take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Meter<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
