//! Checks a value against its schema.

use std::{collections::HashSet, sync::Arc};

use regex::Regex;
use serde_json::Value;

use super::{List, Schema, Type};
use crate::{
    failure::Causes,
    json::{Json, NULL, Path},
};

#[derive(Clone)]
pub(crate) enum Check {
    Required(Vec<String>),
    /// Go cannot tell an absent field from a blank one.
    NotBlank(Vec<String>),
    Enum(Vec<Value>),
    Pattern(Regex),
    Minimum {
        bound: f64,
        exclusive: bool,
    },
    Maximum {
        bound: f64,
        exclusive: bool,
    },
    MultipleOf(f64),
    MinSize(usize),
    MaxSize(usize),
    AllOf(Vec<Schema>),
    AnyOf(Vec<Schema>),
    OneOf(Vec<Schema>),
    Not(Arc<Schema>),
    /// A rule of a built-in type.
    Rule(fn(&Value, Path, &mut Causes)),
}

impl Check {
    pub(super) fn read(keyword: &str, node: &Value, child: &mut dyn FnMut(&Value) -> Schema) -> Option<Self> {
        let argument = &node[keyword];
        let names = || argument.strings().map(str::to_owned).collect();
        Some(match keyword {
            "required" => Check::Required(names()),
            "notBlank" => Check::NotBlank(names()),
            "enum" => Check::Enum(argument.list().to_vec()),
            "pattern" => Check::Pattern(Regex::new(argument.text()).ok()?),
            "minimum" => Check::Minimum { bound: argument.as_f64()?, exclusive: node["exclusiveMinimum"] == true },
            "maximum" => Check::Maximum { bound: argument.as_f64()?, exclusive: node["exclusiveMaximum"] == true },
            "multipleOf" => Check::MultipleOf(argument.as_f64()?),
            "minLength" | "minItems" | "minProperties" => Check::MinSize(argument.as_u64()? as usize),
            "maxLength" | "maxItems" | "maxProperties" => Check::MaxSize(argument.as_u64()? as usize),
            "allOf" => Check::AllOf(argument.list().iter().map(child).collect()),
            "anyOf" => Check::AnyOf(argument.list().iter().map(child).collect()),
            "oneOf" => Check::OneOf(argument.list().iter().map(child).collect()),
            "not" => Check::Not(Arc::new(child(argument))),
            _ => return None,
        })
    }

    fn run(&self, value: &Value, path: Path, causes: &mut Causes) {
        let size = || match value {
            Value::String(text) => Some(text.chars().count()),
            Value::Array(items) => Some(items.len()),
            Value::Object(fields) => Some(fields.len()),
            _ => None,
        };
        let mut invalid = |why: String| causes.invalid(path, value.clone(), format!("{path} in body should {why}"));
        let or_equal = |exclusive: &bool| if *exclusive { "" } else { "or equal to " };
        match (self, value.as_f64()) {
            (Check::Required(names), _) if value.is_object() => {
                let missing = names.iter().filter(|name| value.get(name).is_none());
                missing.for_each(|name| causes.required(Path::Field(&path, name)));
            }
            (Check::NotBlank(names), _) => {
                let blank = names.iter().filter(|name| value[name].is_blank());
                blank.for_each(|name| causes.required(Path::Field(&path, name)));
            }
            (Check::Enum(allowed), _) => causes.one_of(path, value, allowed),
            (Check::Pattern(pattern), _) if value.as_str().is_some_and(|text| !pattern.is_match(text)) => {
                invalid(format!("match '{pattern}'"));
            }
            (Check::Minimum { bound, exclusive }, Some(n)) if n < *bound || *exclusive && n == *bound => {
                invalid(format!("be greater than {}{bound}", or_equal(exclusive)));
            }
            (Check::Maximum { bound, exclusive }, Some(n)) if n > *bound || *exclusive && n == *bound => {
                invalid(format!("be less than {}{bound}", or_equal(exclusive)));
            }
            (Check::MultipleOf(step), Some(n)) if (n / step - (n / step).round()).abs() > 1e-9 => {
                invalid(format!("be a multiple of {step}"));
            }
            (Check::MinSize(least), _) if size().is_some_and(|size| size < *least) => {
                invalid(format!("have a length of at least {least}"));
            }
            (Check::MaxSize(most), _) if size().is_some_and(|size| size > *most) => match value {
                Value::String(_) => causes.add("FieldValueTooLong", path, format!("Too long: at most {most} bytes")),
                _ => causes.add("FieldValueTooMany", path, format!("Too many: must have at most {most} items")),
            },
            (Check::AllOf(options), _) => choose(options, options.len()..=options.len(), "all", value, path, causes),
            (Check::AnyOf(options), _) => choose(options, 1..=options.len(), "at least one", value, path, causes),
            (Check::OneOf(options), _) => choose(options, 1..=1, "exactly one", value, path, causes),
            (Check::Not(option), _) => choose(std::slice::from_ref(option), 0..=0, "none", value, path, causes),
            (Check::Rule(rule), _) => rule(value, path, causes),
            _ => {}
        }
    }
}

/// Requires a number of `options` to hold. If too few do, the faults of the nearest miss are given too.
fn choose(
    options: &[Schema],
    wanted: std::ops::RangeInclusive<usize>,
    in_words: &str,
    value: &Value,
    path: Path,
    causes: &mut Causes,
) {
    let faults = options.iter().map(|option| {
        let mut faults = Causes::default();
        option.validate(value, &NULL, path, &mut faults);
        faults
    });
    let misses: Vec<_> = faults.filter(|faults| faults.len() > 0).collect();
    let held = options.len() - misses.len();
    if !wanted.contains(&held) {
        causes.invalid("", "", format!("\"{path}\" must validate {in_words} of its schemas"));
    }
    if held < *wanted.start() {
        causes.extend(misses.into_iter().min_by_key(Causes::len).unwrap_or_default());
    }
}

impl Schema {
    /// Finds the faults of a decoded value. A part that equals its `old` self is let through, so that an object
    /// can still be updated after its schema has become stricter.
    pub(crate) fn validate(&self, value: &Value, old: &Value, path: Path, causes: &mut Causes) {
        if value.is_null() && self.go.is_some() || !old.is_null() && value == old {
            return;
        }
        if value.is_null() && self.nullable {
            // The real server finds null in no enum, not even in one that lists it.
            if self.checks.iter().any(|check| matches!(check, Check::Enum(_))) {
                causes.add("FieldValueNotSupported", path, "Unsupported value: null");
            }
            return;
        }
        if !self.ty.admits(value) {
            let (found, wanted) = (Type::of(value), self.ty.name());
            let message = format!("Invalid value: {found:?}: {path} in body must be of type {wanted}: {found:?}");
            causes.add("FieldValueTypeInvalid", path, message);
        }
        self.checks.iter().for_each(|check| check.run(value, path, causes));
        match value {
            Value::String(text) if self.go.is_some() && text.is_empty() => {}
            Value::String(text) if self.go.is_some() => self.format.check(path, text, causes),
            Value::String(text) if !self.format.admits(text) => {
                causes.add("FieldValueTypeInvalid", path, format!("Invalid value: {value}: {}", self.format.rule()));
            }

            Value::Object(fields) => {
                // The real server checks little in the status of a built-in kind.
                let unchecked = |name: &str| self.go.is_some() && name == "status";
                for (name, field) in fields.iter().filter(|(name, _)| !unchecked(name)) {
                    if let Some(schema) = self.properties.get(name).or(self.additional.as_ref()) {
                        schema.validate(field, &old[name], Path::Field(&path, name), causes);
                    }
                }
            }
            Value::Array(items) => self.validate_items(items, old, path, causes),
            _ => {}
        }
    }

    fn validate_items(&self, items: &[Value], old: &Value, path: Path, causes: &mut Causes) {
        let Some(schema) = &self.items else { return };
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let (path, mut before) = (Path::Index(&path, index), &NULL);
            if self.list != List::Atomic && self.go.is_none() {
                let identity = self.identity(item);
                if matches!(self.list, List::Map(_)) {
                    before = old.list().iter().find(|old| self.identity(old) == identity).unwrap_or(&NULL);
                }
                if let Some(repeated) = seen.replace(identity) {
                    causes.duplicate(path, &repeated);
                }
            }
            schema.validate(item, before, path, causes);
        }
    }
}
