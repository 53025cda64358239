//! Values that an app gives all its handlers.

use std::{
    any::{Any, TypeId, type_name},
    collections::HashMap,
};

use super::Caches;
use crate::{Error, Result};

/// One value of each type.
#[derive(Default)]
pub(crate) struct SharedValues(HashMap<TypeId, Box<dyn Any + Send + Sync>>);

impl SharedValues {
    pub(crate) fn insert<T: Any + Send + Sync>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Box::new(value));
    }
}

impl Caches {
    /// The value of this type that the app [shares](crate::App::shared) with its handlers.
    pub fn shared<T: Any + Send + Sync>(&self) -> Result<&T> {
        let value = self.declared.shared.values.0.get(&TypeId::of::<T>()).and_then(|value| value.downcast_ref());
        value.ok_or_else(|| {
            Error::terminal(format!("the app shares no value of type {}; add it with `App::shared`", type_name::<T>()))
        })
    }
}
