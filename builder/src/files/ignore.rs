//! `.dockerignore`, and `COPY --exclude`.

use std::path::Path;

use thawbox::Result;
use thawbox_containers::without_dots;

use crate::pattern::Pattern;
use crate::refusal;

/// The last rule that matches a path, or a folder above it, decides.
#[derive(Clone, Debug, Default)]
pub struct Ignore(Vec<Rule>);

#[derive(Clone, Debug)]
struct Rule {
    pattern: Pattern,
    is_exception: bool,
}

impl Ignore {
    pub fn parse(text: &str) -> Result<Self> {
        let mut ignore = Self::default();
        for (number, line) in (1..).zip(text.lines()).filter(|(_, line)| !line.starts_with('#')) {
            ignore.add(line).map_err(|it| refusal(format!(".dockerignore:{number}: {it}")))?;
        }
        Ok(ignore)
    }

    pub fn add(&mut self, rule: &str) -> Result<()> {
        let rule = rule.trim();
        let text = rule.strip_prefix('!').unwrap_or(rule).trim();
        let path = without_dots(text.as_ref());
        // What is outside the context matches nothing in it.
        if !path.as_os_str().is_empty() && !Path::new(text).starts_with("..") {
            let pattern = Pattern::for_paths(&path.to_string_lossy())?;
            self.0.push(Rule { pattern, is_exception: rule.starts_with('!') });
        }
        Ok(())
    }

    pub fn leaves_out(&self, path: &Path) -> bool {
        let path = Vec::from_iter(path.to_string_lossy().chars());
        let ends_a_name = |len: usize| len > 0 && path.get(len).is_none_or(|&next| next == '/');
        let applies = |rule: &&Rule| rule.pattern.matching_starts(&path).any(ends_a_name);
        self.0.iter().rfind(applies).is_some_and(|rule| !rule.is_exception)
    }

    /// False only if nothing can be kept of a folder that is left out, which then need not be read.
    pub fn may_keep_below(&self, folder: &Path) -> bool {
        let folder = format!("{}/", folder.to_string_lossy());
        let starts =
            self.0.iter().filter(|it| it.is_exception).map(|it| it.pattern.literal_start());
        { starts }.any(|start| start.starts_with(&folder) || folder.starts_with(&start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_are_dockers() {
        for (text, left_out, kept) in [
            ("# a\n\n  /b/ \n./c/../d", "b b/x d", "a #_a c x/b"),
            ("*/temp*\ntemp?", "a/temp.txt a/temp/x tempa", "temp a/b/temp"),
            ("**/*.go\nlog/**", "a.go a/b/c.go log/x/y", "a.goo log"),
            ("*.md\n!README*.md\nREADME-secret.md", "a.md README-secret.md", "README.md d/a.md"),
            ("*\n! src\nsrc/**/*.o", "a src/a.o src/b/c.o", "src src/b/c.c"),
            (".\n../a\n!", "", "a"),
        ] {
            let ignore = Ignore::parse(text).unwrap();
            left_out
                .split_whitespace()
                .for_each(|it| assert!(ignore.leaves_out(it.as_ref()), "{it}"));
            kept.split(' ').for_each(|it| assert!(!ignore.leaves_out(it.as_ref()), "{it}"));
            assert!(!ignore.leaves_out("".as_ref()));
        }
        assert!(Ignore::parse("a\n[").unwrap_err().to_string().starts_with(".dockerignore:2: "));
    }

    #[test]
    fn no_folder_is_skipped_that_has_a_file_to_keep() {
        let (mut random, mut revived) = (fastrand::Rng::with_seed(2), 0);
        for _ in 0..10_000 {
            let mut path = |parts: &[&str]| {
                let names = (0..random.usize(1..4)).map(|_| parts[random.usize(..parts.len())]);
                Vec::from_iter(names).join("/")
            };
            let mut rule = || path(&["a", "b", "ab", "*", "**", "a*", "?"]);
            let text = format!("{}\n!{}\n{}\n!{}", rule(), rule(), rule(), rule());
            let (folder, below) = (path(&["a", "b", "ab"]), path(&["a", "b", "ab"]));
            let (ignore, folder) = (Ignore::parse(&text).unwrap(), Path::new(&folder));
            if ignore.leaves_out(folder) && !ignore.leaves_out(&folder.join(&below)) {
                assert!(ignore.may_keep_below(folder), "{text:?} {folder:?} {below:?}");
                revived += 1;
            }
        }
        assert!(revived > 100);
    }
}
