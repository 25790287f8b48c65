//! `kind = "email"`: plain text from a fixed sender, to recipients on a list.

use std::sync::Arc;

use lettre::message::Mailbox;
use lettre::message::header::ContentType;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::{SMTP_PORT, SmtpTransportBuilder};
use lettre::{Address, Message, SmtpTransport, Transport};
use serde_json::{Value, json};
use thawbox::tools::{Argument, Call, Kind, Refusal, Tool};
use thawbox_tls::{is_loopback, root_cause};
use url::Url;

use crate::percent_decode;
use crate::policy::{self, Table};

pub const KEYS: &[&str] = &["server", "username", "password", "from", "allow", "max_recipients"];

struct Mailer {
    server: SmtpTransportBuilder,
    from: Mailbox,
    /// Each a local part or `*`, and a domain.
    allowed: Vec<(String, String)>,
    max_recipients: u64,
}

pub fn read(table: &Table) -> policy::Result<Tool> {
    let sender =
        |text: &str| text.parse().map_err(|_| "write a@example.com, or Name <a@example.com>");
    let allowed = table.require("allow")?.list()?;
    let mailer = Arc::new(Mailer {
        server: server(table)?,
        from: table.require("from")?.parse(sender)?,
        allowed: allowed.iter().map(|entry| entry.parse(pattern)).collect::<policy::Result<_>>()?,
        max_recipients: table.get("max_recipients").map_or(Ok(1), |field| field.count())?,
    });
    let checker = mailer.clone();
    Ok(Tool::new(move |call| mailer.send(call))
        .scope(move |call| checker.compose(call).map(drop))
        .description("Sends an email in plain text")
        .arguments([
            Argument::new("to", Kind::Any).description("an address, or a list of them"),
            Argument::new("subject", Kind::String).max_length(500),
            Argument::new("body", Kind::String),
        ]))
}

fn server(table: &Table) -> policy::Result<SmtpTransportBuilder> {
    const USAGE: &str =
        "write smtp://HOST[:PORT] or smtps://HOST[:PORT], with ?tls=none if it has no TLS";
    let field = table.require("server")?;
    let url = field.parse(|text| Url::parse(text).map_err(|_| USAGE))?;
    let host = url.host_str().ok_or_else(|| field.error(USAGE))?.trim_matches(['[', ']']);
    thawbox_tls::install_provider();
    let server = match (url.scheme(), url.query()) {
        ("smtps", None) => SmtpTransport::relay(host),
        ("smtp", Some("tls=required")) => SmtpTransport::starttls_relay(host),
        ("smtp", None) if !is_loopback(host) => SmtpTransport::starttls_relay(host),
        ("smtp", None | Some("tls=none")) => {
            Ok(SmtpTransport::builder_dangerous(host).port(SMTP_PORT))
        }
        _ => return Err(field.error(USAGE)),
    };
    let server = server.map_err(|error| field.error(error))?;
    let server = url.port().into_iter().fold(server, SmtpTransportBuilder::port);

    let given =
        |key, in_url: &str| table.get(key).map_or(Ok(percent_decode(in_url)), |it| it.text());
    let user = given("username", url.username())?;
    let password = given("password", url.password().unwrap_or_default())?;
    field.hide(&password);
    match (user.is_empty(), password.is_empty()) {
        (true, true) => Ok(server),
        (false, _) => Ok(server.credentials(Credentials::new(user, password))),
        (true, false) => table.require("username").map(|_| server),
    }
}

fn pattern(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('@').filter(|(user, domain)| {
        Address::new(user, domain).is_ok()
            && (*user == "*" || !user.contains('*'))
            && !domain.contains('*')
    });
    parts
        .map(|(user, domain)| (user.into(), domain.into()))
        .ok_or("write a@example.com or *@example.com")
}

impl Mailer {
    fn send(&self, call: &Call) -> Result<Value, Refusal> {
        let message = self.compose(call)?;
        let server = self.server.clone().timeout(Some(call.time_left())).build();
        let failed =
            |error| Refusal::failed(format!("the mail server failed: {}", root_cause(&error)));
        server.send(&message).map_err(failed)?;
        Ok(json!({"sent": true, "message_id": message.headers().get_raw("Message-ID")}))
    }

    fn compose(&self, call: &Call) -> Result<Message, Refusal> {
        let recipients =
            call.get("to").as_array().map_or(std::slice::from_ref(call.get("to")), Vec::as_slice);
        if !(1..=self.max_recipients).contains(&(recipients.len() as u64)) {
            return Err(Refusal::forbidden(format!(
                "a message has 1 to {} recipients",
                self.max_recipients
            )));
        }
        let subject = call.text("subject");
        if subject.contains(char::is_control) {
            return Err(Refusal::invalid("the subject must be one line"));
        }
        let id = format!("<{}@{}>", unique(), self.from.email.domain());
        let mut message =
            Message::builder().from(self.from.clone()).subject(subject).message_id(Some(id));
        for recipient in recipients {
            message = message.to(self.recipient(recipient)?.into());
        }
        // Some servers take a dot between other line ends for the end of the message.
        let body = call.text("body").replace("\r\n", "\n").replace('\r', "\n").replace('\0', "");
        message.header(ContentType::TEXT_PLAIN).body(body).map_err(Refusal::invalid)
    }

    fn recipient(&self, value: &Value) -> Result<Address, Refusal> {
        let address = value.as_str().and_then(|text| text.parse::<Address>().ok());
        let address =
            address.ok_or_else(|| Refusal::invalid("each recipient must be one bare address"))?;
        // With these, a local part can ask the server to pass the message on to another domain.
        let is_plain = !address.user().contains(['%', '!', '@', '"', '|']);
        let matches = |(user, domain): &(String, String)| {
            domain.eq_ignore_ascii_case(address.domain())
                && if user == "*" { is_plain } else { user.eq_ignore_ascii_case(address.user()) }
        };
        match self.allowed.iter().any(matches) {
            true => Ok(address),
            false => Err(Refusal::forbidden(format!("{address} is not an allowed recipient"))),
        }
    }
}

fn unique() -> String {
    use std::hash::{BuildHasher, RandomState};
    let [high, low] = [0, 1].map(|half| RandomState::new().hash_one(half));
    format!("{high:016x}{low:016x}")
}
