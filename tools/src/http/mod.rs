//! `kind = "http"`: requests below one base URL, with headers that only the host knows.

mod answer;
mod base;

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::header::{self, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Method, Response, redirect};
use serde_json::{Map, Value, json};
use thawbox::tools::{Argument, Call, Json, Kind, Refusal, Tool};
use url::Url;

pub use self::answer::{Answer, explain};
use self::answer::{IsOver, Reactor};
use self::base::Base;
use crate::policy::{self, Field, Table};

pub const KEYS: &[&str] = &["base_url", "methods", "headers", "pass_headers", "url_env", "key_env"];

/// `TRACE` would echo the secret headers.
const METHODS: [&str; 7] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// The guest's headers that are passed on. Others could change the method, the path or the account.
const PASSED: [&str; 11] = [
    "accept",
    "accept-language",
    "anthropic-beta",
    "anthropic-version",
    "content-type",
    "idempotency-key",
    "if-match",
    "if-modified-since",
    "if-none-match",
    "openai-beta",
    "user-agent",
];

/// The headers that belong to one connection, and are passed neither way.
pub const HOP_BY_HOP: [&str; 10] = [
    "connection",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "proxy-authorization",
    "proxy-connection",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

const MAX_REDIRECTS: usize = 5;

pub struct Endpoint {
    base: Base,
    methods: Vec<String>,
    headers: HeaderMap,
    passed: Vec<String>,
    /// It has a thread, which a tool that is never called does not need.
    client: OnceLock<Result<(Client, Reactor), Refusal>>,
}

pub fn read(table: &Table) -> policy::Result<(Tool, Arc<Endpoint>)> {
    let method = |text: &str| {
        let known = METHODS.iter().find(|it| it.eq_ignore_ascii_case(text));
        known.map(|&it| it.into()).ok_or(format!("use {}", METHODS.join(", ")))
    };
    let texts = |key| table.items(key)?.iter().map(Field::text).collect::<policy::Result<Vec<_>>>();
    let methods = table.items("methods")?;
    let methods: Vec<String> =
        methods.iter().map(|it| it.parse(method)).collect::<policy::Result<_>>()?;
    let endpoint = Arc::new(Endpoint {
        base: Base::read(&table.require("base_url")?)?,
        methods: if table.get("methods").is_some() { methods } else { vec!["GET".into()] },
        headers: table
            .entries("headers")?
            .iter()
            .map(fixed_header)
            .collect::<policy::Result<_>>()?,
        passed: texts("pass_headers")?,
        client: OnceLock::new(),
    });

    let arguments = [
        Argument::new("method", Kind::String).description(endpoint.methods.join(", ")),
        Argument::new("path", Kind::String).description("below the tool's base URL"),
        Argument::new("query", Kind::Object),
        Argument::new("headers", Kind::Object),
        Argument::new("body", Kind::String),
        Argument::new("json", Kind::Any).description("a body to send as JSON"),
    ];
    let (fetcher, checker) = (endpoint.clone(), endpoint.clone());
    let tool = Tool::exact(move |call| fetcher.fetch(call))
        .scope(move |call| checker.target(call).map(drop))
        .arguments(arguments.map(Argument::optional))
        // A model's answer takes minutes, and its stream has many times the bytes of its text.
        .timeout(Duration::from_secs(600))
        .max_output(64 << 20);
    Ok((tool, endpoint))
}

/// A header that is written out is a secret too, if its name says so.
fn fixed_header(field: &Field) -> policy::Result<(HeaderName, HeaderValue)> {
    let name: HeaderName = field.name().parse().map_err(|error| field.error(error))?;
    let text = field.secret_text()?;
    let hints = ["auth", "cookie", "key", "password", "secret", "token"];
    if hints.iter().any(|hint| name.as_str().contains(hint)) {
        text.split_whitespace().next_back().inspect(|credential| field.hide(credential));
    }
    let mut value: HeaderValue = text.trim().parse().map_err(|error| field.error(error))?;
    value.set_sensitive(true);
    Ok((name, value))
}

impl Endpoint {
    fn target(&self, call: &Call) -> Result<(Method, Url), Refusal> {
        let wanted = call.get("method").as_str().or(self.methods.first().map(String::as_str));
        let method =
            self.methods.iter().find(|it| wanted.is_some_and(|name| it.eq_ignore_ascii_case(name)));
        let method = method.and_then(|it| it.parse().ok()).ok_or_else(|| {
            Refusal::forbidden(format!("the method must be one of {}", json!(self.methods)))
        })?;
        let query = call.get("query").as_object().into_iter().flatten();
        Ok((
            method,
            self.base.join(call.text("path"), query.map(|(name, it)| (&**name, plain(it))))?,
        ))
    }

    /// Sends a call with these headers of the guest's. The response's body is still to be read.
    pub fn send<'a, 'b>(
        &'b self,
        call: &Call,
        headers: impl IntoIterator<Item = (&'a str, String)>,
        body: Vec<u8>,
        is_over: IsOver<'b>,
    ) -> Result<Answer<'b>, Refusal> {
        let (method, url) = self.target(call)?;
        let mut sent = HeaderMap::new();
        for (name, value) in headers {
            let is_it = |known: &str| known.eq_ignore_ascii_case(name);
            let is_listed = PASSED.into_iter().any(is_it) || self.passed.iter().any(|it| is_it(it));
            if is_listed && !HOP_BY_HOP.into_iter().any(is_it) {
                let invalid = |_| Refusal::invalid(format!("the header {name} is malformed"));
                let key: HeaderName = name.parse().map_err(Refusal::invalid)?;
                sent.insert(key, value.parse().map_err(invalid)?);
            }
        }
        // A secret could not be found in a compressed answer.
        sent.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        sent.extend(self.headers.clone());

        let (client, reactor) =
            self.client.get_or_init(|| self.connect()).as_ref().map_err(Clone::clone)?;
        let request = client.request(method.clone(), url).headers(sent);
        let has_body =
            !body.is_empty() || matches!(method, Method::POST | Method::PUT | Method::PATCH);
        let answer = reactor.send(if has_body { request.body(body) } else { request }, is_over)?;
        match answer.response.headers().get(header::CONTENT_ENCODING) {
            Some(encoding) if encoding != "identity" => {
                Err(Refusal::failed("the server's answer is compressed"))
            }
            _ => Ok(answer),
        }
    }

    fn fetch(&self, call: &Call) -> Result<Json, Refusal> {
        let (kind, body) = match call.exact_arguments().remove("json") {
            None | Some(Json::Plain(Value::Null)) => (None, call.text("body").into()),
            Some(json) => (Some(("content-type", "application/json".into())), json.to_string()),
        };
        let headers = call.get("headers").as_object().into_iter().flatten();
        let headers = kind.into_iter().chain(headers.map(|(name, it)| (&**name, plain(it))));
        let is_over = || call.is_cancelled();
        let answer = self.send(call, headers, body.into(), &is_over)?;
        let response = &answer.response;
        let headers =
            Map::from_iter(visible_headers(response).map(|(name, it)| (name.into(), it.into())));
        let is_json = headers.get("content-type").is_some_and(|kind| plain(kind).contains("json"));
        let status = response.status().as_u16();

        let (most, mut body) = (call.max_output(), Vec::new());
        let read = answer.take((most as u64).saturating_add(1)).read_to_end(&mut body);
        if read.map_err(|cause| cause.downcast().unwrap_or_else(|cause| explain(&cause)))? > most {
            return Err(Refusal::too_large("the server's answer", most));
        }
        let json = is_json.then(|| Json::parse(&body).ok()).flatten();
        let content = match (json, String::from_utf8(body)) {
            (Some(json), _) => ("json", json),
            (None, Ok(text)) => ("body", text.into()),
            (None, Err(binary)) => {
                let veiled = call.secrets().veil().finish(binary.as_bytes());
                ("body_base64", BASE64_STANDARD.encode(veiled).into())
            }
        };
        let fields = [("status", status.into()), ("headers", headers.into()), content];
        Ok(Json::Object(BTreeMap::from(fields.map(|(name, it)| (name.into(), it)))))
    }

    fn connect(&self) -> Result<(Client, Reactor), Refusal> {
        let (base, allows_get) = (self.base.clone(), self.methods.iter().any(|it| it == "GET"));
        let redirects = redirect::Policy::custom(move |attempt| {
            let fault = if !base.holds(attempt.url()) {
                "out of the tool's base URL"
            } else if !allows_get && matches!(attempt.status().as_u16(), 301..=303) {
                "to a GET, which the tool does not allow"
            } else if attempt.previous().len() > MAX_REDIRECTS {
                "too often"
            } else {
                return attempt.follow();
            };
            attempt.error(Refusal::forbidden(format!("the server redirects {fault}")))
        });
        let builder = thawbox_tls::http_client(self.base.url().host_str().unwrap_or_default());
        let builder = builder.redirect(redirects).referer(false);
        let reactor = Reactor::start().map_err(|error| explain(&error))?;
        Ok((builder.build().map_err(|error| explain(&error))?, reactor))
    }
}

/// A cookie is a credential too, and the guest could not use it.
pub fn visible_headers(response: &Response) -> impl Iterator<Item = (&str, &str)> {
    let all =
        response.headers().iter().flat_map(|(name, it)| Some((name.as_str(), it.to_str().ok()?)));
    all.filter(|(name, _)| *name != "set-cookie" && !HOP_BY_HOP.contains(name))
}

fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
