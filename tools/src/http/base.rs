//! The base URL, and the paths that stay below it however a server reads them.

use thawbox::tools::Refusal;
use url::{Position, Url, form_urlencoded};

use crate::percent_decode;
use crate::policy::{self, Field};

/// Each proxy on the way may undo one level of percent-encoding.
const MAX_DECODINGS: usize = 4;

#[derive(Clone)]
pub struct Base(Url);

impl Base {
    pub fn read(field: &Field) -> policy::Result<Self> {
        let url = field.parse(|text| {
            let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            url.ok_or("write an http:// or https:// URL")
        })?;
        if url.password().is_some() || !url.username().is_empty() {
            return Err(field.error("put the credentials in `headers`"));
        }
        // A variable may stand for the server's address, and anywhere after that for a key.
        for value in field
            .variables()?
            .iter()
            .filter(|it| !url[..Position::BeforePath].contains(it.as_str()))
        {
            let sent = String::from_iter(form_urlencoded::byte_serialize(
                percent_decode(&value.replace('+', " ")).as_bytes(),
            ));
            if !value.contains("://") {
                [value, &percent_decode(value), &sent]
                    .into_iter()
                    .for_each(|form| field.hide(form));
            }
        }
        let written = field.literal()?;
        url.query_pairs()
            .filter(|(_, it)| !written.contains(&**it))
            .for_each(|(_, it)| field.hide(&it));
        Ok(Self(url))
    }

    pub fn url(&self) -> &Url {
        &self.0
    }

    /// The URL for `target`, a path with or without a query. The base's own query is fixed.
    pub fn join<'a>(
        &self,
        target: &str,
        query: impl IntoIterator<Item = (&'a str, String)>,
    ) -> Result<Url, Refusal> {
        let (path, own_query) = target.split_once('?').unwrap_or((target, ""));
        let mut url = self.0.clone();
        if !path.is_empty() {
            url.set_path(&format!("{}/{}", self.folder(), path.strip_prefix('/').unwrap_or(path)));
        }
        url.set_query(Some(own_query).filter(|query| !query.is_empty()));
        for (name, value) in query {
            url.query_pairs_mut().append_pair(name, &value);
        }
        if let Some((name, _)) = self.fixed_in(&url).first() {
            return Err(Refusal::forbidden(format!("the query's {name:?} is fixed")));
        }
        for (name, value) in self.0.query_pairs() {
            url.query_pairs_mut().append_pair(&name, &value);
        }
        let is_path = !path.starts_with("//") && !path.contains("://");
        match is_path && is_plain(path) && self.holds(&url) {
            true => Ok(url),
            false => Err(Refusal::forbidden("the path must stay below the tool's base URL")),
        }
    }

    pub fn holds(&self, url: &Url) -> bool {
        let below = url.path().strip_prefix(self.folder());
        url.origin() == self.0.origin()
            && self.fixed_in(url) == self.fixed_in(&self.0)
            && below.is_some_and(|it| (it.is_empty() || it.starts_with('/')) && is_plain(it))
    }

    /// The pairs that some server would take for one of the base's own, in order of their names.
    fn fixed_in(&self, url: &Url) -> Vec<(String, String)> {
        let stem = |name: &str| name.split('[').next().unwrap_or_default().trim().to_lowercase();
        let is_fixed = |name: &str| self.0.query_pairs().any(|(own, _)| stem(&own) == stem(name));
        let query = url.query().unwrap_or_default().replace(';', "&");
        let pairs = form_urlencoded::parse(query.as_bytes()).into_owned();
        let mut fixed = Vec::from_iter(pairs.filter(|(name, _)| is_fixed(name)));
        fixed.sort();
        fixed
    }

    fn folder(&self) -> &str {
        self.0.path().trim_end_matches('/')
    }
}

/// Whether no reading of `path` has a step upwards.
fn is_plain(path: &str) -> bool {
    let mut path = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        // Servers variously cut a segment at these, ignore spaces, or fold Unicode's wide dots.
        let climbs = |segment: &str| {
            let name = segment.split([';', '?', '#']).next().unwrap_or_default().trim();
            !name.is_empty()
                && name
                    .chars()
                    .all(|it| matches!(it, '.' | ' ' | '\u{ff0e}' | '\u{2024}' | '\u{2025}'))
        };
        let is_odd = |it: char| it.is_control() || matches!(it, '\\' | '\u{ff0f}' | '\u{fffd}');
        if path.contains(is_odd) || path.contains("%u") || path.split('/').any(climbs) {
            return false;
        }
        match percent_decode(&path) {
            same if same == path => return true,
            decoded => path = decoded,
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn join(target: &str) -> Option<String> {
        Base("https://api.example/v1/?key=k".parse().unwrap())
            .join(target, [])
            .ok()
            .map(String::from)
    }

    #[test]
    fn honest_paths_pass_and_tricks_do_not() {
        for (target, rest) in [
            ("", "?key=k"),
            ("/a/b.c?x=../1", "a/b.c?x=../1&key=k"),
            ("group%2Fproject/é", "group%2Fproject/%C3%A9?key=k"),
            ("@other.example#x", "@other.example%23x?key=k"),
        ] {
            assert_eq!(join(target), Some(format!("https://api.example/v1/{rest}")));
        }
        for target in [
            "..",
            "../admin",
            "a/../../x",
            "%2e%2E/x",
            "..%2fx",
            "%252e%252e/x",
            "..;/x",
            "..\\x",
            "..%5cx",
            ".\t./x",
            "%c0%ae%c0%ae/x",
            "a%00",
            "a%0d%0aHost: x",
            "//other.example",
            "http://other.example",
            "a?key=mine",
            "a?Key=mine",
            "a?key[]=mine",
            "a?b=1;key=mine",
            "a?%6bey=mine",
        ] {
            assert_eq!(join(target), None, "{target}");
        }
        let base = Base("https://api.example/v1".parse().unwrap());
        for url in ["https://api.example/v10", "http://api.example/v1", "https://api.example:8/v1"]
        {
            assert!(!base.holds(&url.parse().unwrap()), "{url}");
        }
    }

    #[test]
    fn whatever_passes_is_below_the_base_once_decoded() {
        let mut random = fastrand::Rng::with_seed(5);
        let parts = [".", "..", "/", "%2e", "%2f", "%25", "2e", "a", "?", "#", ";", "\\", "@", ":"];
        let targets = (0..5000)
            .map(|_| String::from_iter((0..5).map(|_| parts[random.usize(..parts.len())])));
        let passed = Vec::from_iter(targets.flat_map(|target| join(&target)));
        assert!(passed.len() > 1000);
        for url in passed {
            let reread = Url::parse(&percent_decode(&percent_decode(&url))).unwrap();
            assert!(reread.as_str().starts_with("https://api.example/v1/"), "{url}");
        }
    }
}
