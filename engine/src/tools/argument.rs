//! What a tool accepts.

use std::ops::RangeInclusive;
use std::str::FromStr;

use serde_json::{Map, Value, json};

use super::Refusal;

/// The JSON values that an [`Argument`] may be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "most are JSON's own types")]
pub enum Kind {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
    /// A string, a number, a boolean or null.
    Scalar,
    Any,
}

impl Kind {
    const NAMES: [(Self, &str); 8] = [
        (Self::String, "string"),
        (Self::Integer, "integer"),
        (Self::Number, "number"),
        (Self::Boolean, "boolean"),
        (Self::Array, "array"),
        (Self::Object, "object"),
        (Self::Scalar, "scalar"),
        (Self::Any, "any"),
    ];

    fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }

    fn admits(self, value: &Value) -> bool {
        match self {
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::Array => value.is_array(),
            Self::Object => value.is_object(),
            Self::Scalar => !value.is_array() && !value.is_object(),
            Self::Any => true,
        }
    }
}

impl FromStr for Kind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text).map(|(kind, _)| *kind);
        found.ok_or_else(|| format!("use one of {}", Self::NAMES.map(|(_, name)| name).join(", ")))
    }
}

/// One named argument. It is required unless it is made [optional](Self::optional).
#[derive(Clone, Debug)]
pub struct Argument {
    name: String,
    kind: Kind,
    description: Option<String>,
    is_required: bool,
    max_length: Option<usize>,
    range: RangeInclusive<f64>,
    choices: Option<Vec<Value>>,
}

impl Argument {
    /// Any value of this kind.
    pub fn new(name: impl Into<String>, kind: Kind) -> Self {
        Self {
            name: name.into(),
            kind,
            description: None,
            is_required: true,
            max_length: None,
            range: f64::NEG_INFINITY..=f64::INFINITY,
            choices: None,
        }
    }

    /// Its name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Tells the agent what it means.
    #[must_use]
    pub fn description(self, description: impl Into<String>) -> Self {
        Self { description: Some(description.into()), ..self }
    }

    /// Lets it be left out, or be null.
    #[must_use]
    pub fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    /// Limits a string's characters, or an array's or object's items.
    #[must_use]
    pub fn max_length(self, max_length: usize) -> Self {
        Self { max_length: Some(max_length), ..self }
    }

    /// Accepts only a number in this range.
    #[must_use]
    pub fn range(self, range: RangeInclusive<f64>) -> Self {
        Self { range, ..self }
    }

    /// Accepts only these values.
    #[must_use]
    pub fn one_of(self, choices: impl IntoIterator<Item = impl Into<Value>>) -> Self {
        Self { choices: Some(choices.into_iter().map(Into::into).collect()), ..self }
    }

    /// Why no value, or not each of its choices, could pass.
    pub fn contradiction(&self) -> Option<String> {
        let is_bounded = self.range.start().is_finite() || self.range.end().is_finite();
        if is_bounded && !self.kind.admits(&0.into()) {
            return Some(
                "only a number can have a least and a greatest value; use max_length".into(),
            );
        } else if self.range.is_empty() {
            return Some("its least value is above its greatest".into());
        }
        let mut choices = self.choices.iter().flatten();
        choices.find_map(|it| Some(format!("the choice {it} {}", self.fault(Some(it))?)))
    }

    pub(super) fn describe(&self) -> Value {
        let mut description = json!({
            "type": self.kind.name(),
            "required": self.is_required,
            "description": self.description,
            "max_length": self.max_length,
            "min": self.range.start(),
            "max": self.range.end(),
            "one_of": self.choices,
        });
        description.as_object_mut().into_iter().for_each(|it| it.retain(|_, it| !it.is_null()));
        description
    }

    /// What is wrong with `value`, if anything.
    fn fault(&self, value: Option<&Value>) -> Option<String> {
        let value = match value {
            None | Some(Value::Null) if !self.is_required => return None,
            None => return Some("is missing".into()),
            Some(value) => value,
        };
        let length = match value {
            Value::String(text) => text.chars().count(),
            Value::Array(items) => items.len(),
            Value::Object(items) => items.len(),
            _ => 0,
        };
        let (least, most) = (self.range.start(), self.range.end());
        let is_bounded = least.is_finite() || most.is_finite();
        // JSON has one kind of number, so 1.0 is 1.
        let is_same = |it: &Value| {
            it == value || (it.is_f64() || value.is_f64()) && it.as_f64() == value.as_f64()
        };
        if !self.kind.admits(value) {
            Some(format!("must be of the type {}", self.kind.name()))
        } else if let Some(most) = self.max_length.filter(|&most| length > most) {
            Some(format!("has a length of {length}, and may have {most}"))
        } else if is_bounded && !value.as_f64().is_some_and(|number| self.range.contains(&number)) {
            Some(format!("must be a number from {least} to {most}"))
        } else {
            let choices = self.choices.as_ref().filter(|choices| !choices.iter().any(is_same))?;
            Some(format!("must be one of {}", json!(choices)))
        }
    }
}

pub(super) fn check(declared: &[Argument], given: &Map<String, Value>) -> Result<(), Refusal> {
    if let Some(name) = given.keys().find(|&name| declared.iter().all(|it| it.name != *name)) {
        let known = json!(Vec::from_iter(declared.iter().map(Argument::name)));
        return Err(Refusal::invalid(format!(
            "there is no argument \"{name:.64}\"; it takes {known}"
        )));
    }
    declared.iter().try_for_each(|argument| match argument.fault(given.get(&argument.name)) {
        Some(fault) => Err(Refusal::invalid(format!("the argument {:?} {fault}", argument.name))),
        None => Ok(()),
    })
}
