//! Turns what a client sent into what the server holds: pruned, in canonical form, and with defaults.

use serde_json::{Map, Value};

use super::{Schema, Type};
use crate::json::{Json, Path};

/// The settings and findings of one decoding.
#[derive(Default)]
pub(crate) struct Decoding {
    /// An applied object keeps the nulls that its custom schema forbids, and so fails validation.
    pub(crate) keeps_nulls: bool,
    /// The paths of the fields that were dropped.
    pub(crate) unknown: Vec<String>,
}

impl Schema {
    /// Drops unknown fields and nulls. A built-in type is also checked and put in
    /// the form that Go would write; a custom one is left to validation.
    pub(crate) fn decode(&self, value: &mut Value, path: Path, decoding: &mut Decoding) -> Result<(), String> {
        if self.go.is_some() {
            self.decode_go(value).map_err(|why| format!("{path}: {why}"))?;
        }
        match value {
            Value::Object(fields) => self.decode_fields(fields, path, decoding)?,
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.item().decode(item, Path::Index(&path, index), decoding)?;
                }
            }
            // Go writes 1.0 as 1.
            Value::Number(number) if number.is_f64() => {
                if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 9e15) {
                    *value = (whole as i64).into();
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn decode_go(&self, value: &mut Value) -> Result<(), String> {
        match (&value, self.ty) {
            (Value::Null, Type::Named("object")) => *value = Map::new().into(),
            (Value::Null, Type::Named("string")) => *value = "".into(),
            (Value::Null, _) => {}
            _ if !self.ty.admits(value) => {
                return Err(format!("cannot read a value of type {} as {}", Type::of(value), self.ty.name()));
            }
            _ => self.format.canonicalize(value)?,
        }
        Ok(())
    }

    fn decode_fields(
        &self,
        fields: &mut Map<String, Value>,
        path: Path,
        decoding: &mut Decoding,
    ) -> Result<(), String> {
        let mut outcome = Ok(());
        let is_go_map = self.go.is_some() && self.additional.is_some();
        fields.retain(|name, value| {
            let path = Path::Field(&path, name);
            let Some(schema) = self.field(name) else {
                decoding.unknown.push(path.to_string());
                return false;
            };
            if value.is_null() && !is_go_map {
                return schema.nullable || decoding.keeps_nulls && schema.go.is_none();
            }
            if outcome.is_ok() {
                outcome = schema.decode(value, path, decoding);
            }
            !(schema.go.as_ref().is_some_and(|go| go.omit_blank) && value.is_blank())
        });
        for (name, zero) in self.go.iter().flat_map(|go| &go.zeros) {
            if !fields.contains_key(name) {
                fields.insert(name.clone(), zero.clone());
            }
        }
        outcome
    }

    /// Gives absent fields of a decoded value their defaults.
    pub(crate) fn fill(&self, value: &mut Value) {
        if let Some(complete) = self.go.as_ref().and_then(|go| go.complete).filter(|_| value.is_object()) {
            complete(value);
        }
        match value {
            Value::Object(fields) => {
                for (name, default) in &self.defaults {
                    if fields.get(name).is_none_or(|given| given.is_null() && !self.field_or_any(name).nullable) {
                        fields.insert(name.clone(), default.clone());
                    }
                }
                for (name, value) in fields.iter_mut().filter(|(_, value)| value.is_object() || value.is_array()) {
                    self.field_or_any(name).fill(value);
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.item().fill(item)),
            _ => {}
        }
    }
}
