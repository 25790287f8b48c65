//! What E2B's handlers take from a request, besides its body.

use std::sync::Arc;

use axum::Extension;
use axum::extract::FromRequestParts;
use axum::http::header;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::failure::{Failure, Result};
use crate::guest::{Account, Guest};
use crate::service::Service;
use crate::{auth, domain};

/// The sandbox that a request's token has opened.
pub type Opened = Extension<Arc<Guest>>;

/// That sandbox, and the user that the request names in its query or as `Basic` credentials.
pub struct AsUser(pub Arc<Guest>, pub Account);

impl<S: Sync> FromRequestParts<S> for AsUser {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let guest = parts.extensions.get::<Arc<Guest>>().cloned();
        let guest = guest.ok_or_else(|| Failure::internal("no sandbox was opened"))?;
        let mut query = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let name = query.find(|(key, _)| key == "username").map(|(_, name)| name.into_owned());
        let name = name.or_else(|| {
            let basic = auth::text(&parts.headers, header::AUTHORIZATION.as_str())?;
            let text =
                String::from_utf8(BASE64_STANDARD.decode(basic.strip_prefix("Basic ")?).ok()?);
            Some(text.ok()?.split(':').next()?.to_owned())
        });
        let account = guest.account(name.as_deref()).await?;
        Ok(Self(guest, account))
    }
}

/// The domain for the client that asks, with any port.
pub struct Domain(pub String);

impl FromRequestParts<Arc<Service>> for Domain {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self> {
        let host = auth::text(&parts.headers, header::HOST.as_str()).unwrap_or_default();
        Ok(Self(domain::for_client(service.config.domain.as_deref(), host)))
    }
}
