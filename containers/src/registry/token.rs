//! Gets a bearer token from the server that a registry's challenge names.

use std::time::Duration;

use http_auth::ChallengeParser;
use reqwest::header::{CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, Response, Url};
use serde::Deserialize;
use thawbox_tls::is_loopback;

use super::failure::{Failure, read};
use crate::credentials::Credentials;

/// What the specification lets a client assume.
const DEFAULT_SECONDS: u32 = 60;

pub struct Challenge {
    realm: Url,
    service: Option<String>,
}

pub struct Token {
    pub text: String,
    pub life: Duration,
}

#[derive(Deserialize)]
struct Answer {
    token: Option<String>,
    access_token: Option<String>,
    expires_in: Option<serde_json::Value>,
}

impl Challenge {
    /// From the registry's answer to `/v2/`, if it wants a token.
    pub fn of(response: &Response) -> Result<Option<Self>, Failure> {
        let headers = response.headers().get_all(WWW_AUTHENTICATE).into_iter();
        let mut all = headers.flat_map(|it| it.to_str()).flat_map(ChallengeParser::new).flatten();
        let Some(challenge) = all.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(None);
        };
        let get = |name: &str| {
            let found = challenge.params.iter().find(|(key, _)| key.eq_ignore_ascii_case(name));
            found.map(|(_, value)| value.to_unescaped())
        };
        let realm = get("realm").and_then(|it| Url::parse(&it).ok());
        let realm = realm.ok_or_else(|| Failure::Other("it names no token server".into()))?;
        let is_exposed =
            |url: &Url| url.scheme() != "https" && !is_loopback(url.host_str().unwrap_or_default());
        if is_exposed(&realm) && !is_exposed(response.url()) {
            return Err(Failure::Other(format!("its token server {realm} has no TLS")));
        }
        Ok(Some(Self { realm, service: get("service") }))
    }

    pub async fn answer(
        &self,
        client: &Client,
        credentials: &Credentials,
        repository: &str,
    ) -> Result<Token, Failure> {
        let scope = format!("repository:{repository}:pull");
        let mut fields = vec![("scope", &*scope)];
        fields.extend(self.service.as_deref().map(|service| ("service", service)));
        let get = || client.get(self.realm.clone()).query(&fields);
        let request = match credentials {
            Credentials::Password { user, password } => get().basic_auth(user, Some(password)),
            Credentials::RefreshToken(token) => {
                let form = form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)])
                    .append_pair("client_id", "thawbox")
                    .extend_pairs(&fields)
                    .finish();
                let request = client.post(self.realm.clone()).body(form);
                request.header(CONTENT_TYPE, "application/x-www-form-urlencoded")
            }
            _ => get(),
        };
        let response = super::redirect::follow(request).await?;
        let status = response.status().as_u16();
        let reason = || format!("its token server answers with status {status}");
        match (status, credentials) {
            (200, _) => parse(&read(response).await?),
            // OAuth's status for a refresh token that has expired or been revoked is 400.
            (401 | 403, _) | (400, Credentials::RefreshToken(_)) => Err(Failure::Refused),
            (408 | 429 | 500.., _) => Err(Failure::Passing(reason())),
            _ => Err(Failure::Other(reason())),
        }
    }
}

fn parse(body: &[u8]) -> Result<Token, Failure> {
    let token = serde_json::from_slice(body).ok().and_then(|answer: Answer| {
        let text = [answer.token, answer.access_token].into_iter().flatten().find(|it| {
            // It goes into a header.
            !it.is_empty() && it.bytes().all(|byte| byte.is_ascii_graphic())
        })?;
        let seconds = answer.expires_in.and_then(|it| u32::try_from(it.as_u64()?).ok());
        Some(Token { text, life: Duration::from_secs(seconds.unwrap_or(DEFAULT_SECONDS).into()) })
    });
    token.ok_or_else(|| Failure::Other("its token server's answer holds no token".into()))
}
