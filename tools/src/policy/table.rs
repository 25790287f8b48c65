//! TOML whose every value knows its line and its key.

use std::cell::RefCell;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::Value;
use thawbox::printable;
use toml::de::{DeTable, DeValue};

use super::{Error, Result};

pub struct Document<'a> {
    /// As the user wrote it, and without links.
    pub path: &'a Path,
    pub real: PathBuf,
    pub text: &'a str,
    pub variable: &'a dyn Fn(&str) -> Option<String>,
    pub secrets: RefCell<Vec<String>>,
}

/// A value, with its dotted key and its offset in the text.
#[derive(Clone)]
pub struct Field<'a> {
    document: &'a Document<'a>,
    key: String,
    name: &'a str,
    offset: usize,
    value: &'a DeValue<'a>,
}

pub struct Table<'a> {
    document: &'a Document<'a>,
    /// The top table has none.
    own: Option<Field<'a>>,
    entries: &'a DeTable<'a>,
}

impl<'a> Document<'a> {
    pub fn parse(&self) -> Result<DeTable<'a>> {
        DeTable::parse(self.text).map(toml::Spanned::into_inner).map_err(|cause| {
            let offset = cause.span().map_or(0, |span| span.start);
            let start = self.text[..self.text.floor_char_boundary(offset)].rfind('\n');
            let line = self.text[start.map_or(0, |at| at + 1)..].lines().next().unwrap_or_default();
            let is_key =
                |key: &&str| key.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it));
            let key = line.split_once('=').map(|(key, _)| key.trim()).filter(is_key);
            self.error(offset, key.unwrap_or_default(), cause.message())
        })
    }

    fn error(&self, offset: usize, key: &str, reason: impl Display) -> Error {
        let line = self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        let message = if key.is_empty() { reason.to_string() } else { format!("{key}: {reason}") };
        Error { path: self.path.into(), line: Some(line), message: printable(message) }
    }
}

impl<'a> Table<'a> {
    pub fn top(document: &'a Document<'a>, entries: &'a DeTable<'a>) -> Self {
        Self { document, own: None, entries }
    }

    pub fn name(&self) -> &'a str {
        self.own.as_ref().map_or("", |own| own.name)
    }

    /// In the order of the file.
    pub fn fields(&self) -> Vec<Field<'a>> {
        let mut fields = Vec::from_iter(self.entries.iter().map(|(name, value)| Field {
            document: self.document,
            key: self.key_of(name.get_ref()),
            name: name.get_ref(),
            offset: name.span().start,
            value: value.get_ref(),
        }));
        fields.sort_by_key(|field| field.offset);
        fields
    }

    pub fn get(&self, name: &str) -> Option<Field<'a>> {
        self.fields().into_iter().find(|field| field.name == name)
    }

    pub fn require(&self, name: &str) -> Result<Field<'a>> {
        let offset = self.own.as_ref().map_or(0, |own| own.offset);
        self.get(name)
            .ok_or_else(|| self.document.error(offset, &self.key_of(name), "it is missing"))
    }

    /// The fields of the table `name`, which may be absent.
    pub fn entries(&self, name: &str) -> Result<Vec<Field<'a>>> {
        self.get(name).map_or(Ok(Vec::new()), |field| Ok(field.table()?.fields()))
    }

    /// The items of the list `name`, which may be absent.
    pub fn items(&self, name: &str) -> Result<Vec<Field<'a>>> {
        self.get(name).map_or(Ok(Vec::new()), |field| field.list())
    }

    /// Refuses any other key.
    pub fn only(&self, known: &[&str]) -> Result<()> {
        match self.fields().iter().find(|field| !known.contains(&field.name)) {
            Some(field) => Err(field.error(format!("unknown key; use {}", known.join(", ")))),
            None => Ok(()),
        }
    }

    fn key_of(&self, name: &str) -> String {
        self.own.as_ref().map_or(name.into(), |own| format!("{}.{name}", own.key))
    }
}

impl<'a> Field<'a> {
    pub fn name(&self) -> &'a str {
        self.name
    }

    pub fn error(&self, reason: impl Display) -> Error {
        self.document.error(self.offset, &self.key, reason)
    }

    pub fn table(&self) -> Result<Table<'a>> {
        let entries = self.value.as_table().ok_or_else(|| self.error("it must be a table"))?;
        Ok(Table { document: self.document, own: Some(self.clone()), entries })
    }

    /// One string stands for a list of it.
    pub fn list(&self) -> Result<Vec<Self>> {
        match self.value {
            DeValue::String(_) => Ok(vec![self.clone()]),
            DeValue::Array(items) => Ok(Vec::from_iter(items.iter().map(|item| Self {
                offset: item.span().start,
                value: item.get_ref(),
                ..self.clone()
            }))),
            _ => Err(self.error("it must be a list")),
        }
    }

    /// A string as it is written.
    pub fn literal(&self) -> Result<&'a str> {
        self.value.as_str().ok_or_else(|| self.error("it must be a string"))
    }

    /// A string with each `${NAME}` replaced by the host's variable. `$${` stands for `${`.
    pub fn text(&self) -> Result<String> {
        self.expand(|_| {})
    }

    /// The same, and the variables' values are hidden from the guest.
    pub fn secret_text(&self) -> Result<String> {
        self.expand(|value| self.hide(value))
    }

    /// The values of the variables that it names.
    pub fn variables(&self) -> Result<Vec<String>> {
        let mut values = Vec::new();
        self.expand(|value| values.push(value.into())).and(Ok(values))
    }

    pub fn hide(&self, secret: &str) {
        self.document.secrets.borrow_mut().push(secret.trim().into());
    }

    /// A path, from the policy's folder.
    pub fn path(&self) -> Result<PathBuf> {
        self.text().map(|text| self.folder().join(text))
    }

    pub fn folder(&self) -> &'a Path {
        self.document.real.parent().unwrap_or("/".as_ref())
    }

    /// A string, or a number as its text, through `parse`.
    pub fn parse<T, E: Display>(
        &self,
        parse: impl FnOnce(&str) -> std::result::Result<T, E>,
    ) -> Result<T> {
        let text = match self.scalar() {
            Ok(Value::Number(number)) => number.to_string(),
            _ => self.text()?,
        };
        parse(&text).map_err(|cause| self.error(cause))
    }

    pub fn count(&self) -> Result<u64> {
        let count = self.scalar().ok().and_then(|value| value.as_u64());
        count.ok_or_else(|| self.error("it must be a whole number, and not negative"))
    }

    pub fn scalar(&self) -> Result<Value> {
        match self.value {
            DeValue::String(text) => Some(Value::from(&**text)),
            DeValue::Boolean(value) => Some((*value).into()),
            DeValue::Integer(it) => {
                i64::from_str_radix(it.as_str(), it.radix()).ok().map(Into::into)
            }
            DeValue::Float(it) => it.as_str().parse::<f64>().ok().map(Into::into),
            _ => None,
        }
        .ok_or_else(|| self.error("it must be a string, a number or a boolean"))
    }

    fn expand(&self, mut on_value: impl FnMut(&str)) -> Result<String> {
        let (mut expanded, mut rest) = (String::new(), self.literal()?);
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let is_name =
                |name: &str| name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_');
            let found = after.split_once('}').filter(|(name, _)| !name.is_empty() && is_name(name));
            let (name, after) = found.ok_or_else(|| self.error("write ${NAME}, or $${ for ${"))?;
            let value = (self.document.variable)(name).filter(|value| !value.is_empty());
            let value =
                value.ok_or_else(|| self.error(format!("the variable {name} is not set")))?;
            on_value(&value);
            expanded += &value;
            rest = after;
        }
        Ok(expanded + rest)
    }
}
