//! A table, and text, for a terminal, Markdown or HTML. Cells hold what users and peers wrote, so each
//! form escapes them.

use thawbox::printable;

/// The first cell of a row names it. Columns of figures follow, and then any of words.
pub struct Table {
    head: Vec<String>,
    rows: Vec<Vec<String>>,
    /// The index of the first column of words.
    words_from: usize,
}

impl Table {
    /// The last `words` columns are words. Columns with nothing in them are left out.
    pub fn new(head: Vec<String>, rows: Vec<Vec<String>>, words: usize) -> Self {
        let is_used = |column: usize| rows.iter().any(|row| !row[column].is_empty());
        let kept = Vec::from_iter((0..head.len()).filter(|&column| is_used(column)));
        let keep = |row: &Vec<String>| kept.iter().map(|&column| row[column].clone()).collect();
        let words_from = kept.partition_point(|&column| column < head.len() - words);
        Self { head: keep(&head), rows: rows.iter().map(keep).collect(), words_from }
    }

    fn is_figure(&self, column: usize) -> bool {
        (1..self.words_from).contains(&column)
    }

    fn all_rows(&self) -> impl Iterator<Item = &Vec<String>> {
        [&self.head].into_iter().chain(&self.rows)
    }

    pub fn text(&self) -> String {
        let widest = |column: usize| self.all_rows().map(|row| row[column].chars().count()).max();
        let widths = Vec::from_iter((0..self.head.len()).filter_map(widest));
        let cell =
            |(column, text): (usize, &String)| match (printable(text), widths[column].min(999)) {
                (text, width) if self.is_figure(column) => format!("  {text:>width$}"),
                (text, width) => format!("  {text:width$}"),
            };
        let line = |row: &Vec<String>| String::from_iter(row.iter().enumerate().map(cell));
        self.all_rows().map(|row| line(row).trim_end().to_owned() + "\n").collect()
    }

    pub fn markdown(&self) -> String {
        let line = |row: &Vec<String>| {
            String::from_iter(row.iter().map(|it| format!("| {} ", escape_markdown(it)))) + "|\n"
        };
        let rule = (0..self.head.len()).map(|it| if self.is_figure(it) { "|--:" } else { "|---" });
        line(&self.head)
            + &String::from_iter(rule)
            + "|\n"
            + &String::from_iter(self.rows.iter().map(line))
    }

    pub fn html(&self) -> String {
        let line = |(number, row): (usize, &Vec<String>)| {
            let tag = if number == 0 { "th" } else { "td" };
            let cells = row.iter().enumerate().map(|(column, text)| {
                let class = if self.is_figure(column) { " class=figure" } else { "" };
                format!("<{tag}{class}>{}</{tag}>", escape_html(text))
            });
            format!("<tr>{}</tr>\n", String::from_iter(cells))
        };
        let lines = String::from_iter(self.all_rows().enumerate().map(line));
        format!("<div class=table><table>\n{lines}</table></div>\n")
    }
}

pub fn escape_html(text: &str) -> String {
    let text = printable(text).replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

pub fn escape_markdown(text: &str) -> String {
    let mut escaped = String::new();
    for letter in printable(text).chars() {
        escaped.extend(r"\`*_[]<>|&~$".contains(letter).then_some('\\'));
        escaped.push(letter);
    }
    escaped
}
