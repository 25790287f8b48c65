//! The whole report, for a terminal, as Markdown and as HTML.

use thawbox::printable;

use super::section::Section;
use super::sections;
use super::table::{escape_html, escape_markdown};
use crate::Results;
use crate::error::excerpt;

const TITLE: &str = "Thawbox beside its peers";

/// The tables, for a terminal.
pub fn text(results: &Results) -> String {
    let mut page = String::from_iter(preamble(results).iter().map(|line| printable(line) + "\n"));
    for Section { title, tables, .. } in sections::of(results) {
        let tables = Vec::from_iter(tables.iter().map(|table| table.text())).join("\n");
        page += &format!("\n{title}\n{tables}");
    }
    page
}

/// The tables, with links to the charts that [`write_report`](super::write_report) puts beside them.
pub fn markdown(results: &Results) -> String {
    let mut blocks = vec![format!("# {TITLE}\n")];
    blocks.extend(preamble(results).iter().map(|line| escape_markdown(line) + "\n"));
    for Section { title, note, tables, charts } in sections::of(results) {
        blocks.push(format!("## {title}\n"));
        blocks.extend((!note.is_empty()).then(|| format!("{note}\n")));
        blocks.extend(tables.iter().map(|table| table.markdown()));
        blocks.extend(charts.iter().map(|it| format!("![{}]({})\n", it.title(), it.file_name())));
    }
    blocks.join("\n")
}

/// One page with the tables and the charts, which loads nothing and runs no script.
pub fn html(results: &Results) -> String {
    let paragraph = |text: &str| format!("<p>{}</p>\n", escape_html(text));
    let mut page = format!(
        "<!doctype html>\n<html lang=en>\n<meta charset=utf-8>\n\
         <meta name=viewport content=\"width=device-width, initial-scale=1\">\n\
         <title>{TITLE}</title>\n<style>\n{}</style>\n<h1>{TITLE}</h1>\n",
        include_str!("page.css")
    );
    page.extend(preamble(results).iter().map(|line| paragraph(line)));
    for Section { title, note, tables, charts } in sections::of(results) {
        page += &format!("<h2>{title}</h2>\n{}", paragraph(note));
        page.extend(tables.iter().map(|table| table.html()));
        page.extend(charts.iter().map(|chart| format!("<figure>{}</figure>\n", chart.svg())));
    }
    page + "</html>\n"
}

fn preamble(results: &Results) -> Vec<String> {
    let Results { host, template, work, inputs, was_interrupted, .. } = results;
    let mut lines = vec![match work.is_empty() {
        true => format!("Each part brings its own work. The template: {template}"),
        false => format!("The work, in the template {template}: {}", excerpt(work)),
    }];
    lines.extend((!inputs.is_empty()).then(|| format!("With {}", excerpt(&inputs.join(" ")))));
    lines.push(host.to_string());
    lines.push("A figure with ~, or with no interval, rests on fewer than five turns.".into());
    lines.extend(was_interrupted.then(|| "The run was interrupted, so parts are missing.".into()));
    lines
}
