//! Ensure: create an object if it is absent, and update it only if it differs.

mod factory;

use decklog_store::Verb;
pub use factory::Factory;
use serde_json::Value;

use crate::{
    Context, Object, Result,
    decode::from_json,
    write::{
        json,
        untyped::{ATTEMPTS, Target, is_invalid},
    },
};

/// What [`Context::ensure`] did, with the object as it then was.
#[derive(Clone, Debug, PartialEq)]
pub enum Ensured<K> {
    /// There was none.
    Created(K),
    /// It differed.
    Updated(K),
    /// It differed, and the factory [recreates](Factory::recreate).
    Recreated(K),
    /// It was as desired, or the factory [only creates](Factory::create_only).
    Unchanged(K),
    /// It has the [pause annotation](Factory::paused_by).
    Paused(K),
    /// There is none, and the factory [only updates](Factory::update_only).
    Absent,
}

impl<K> Ensured<K> {
    /// The object, unless it is absent.
    pub fn into_object(self) -> Option<K> {
        match self {
            Self::Created(k) | Self::Updated(k) | Self::Recreated(k) | Self::Unchanged(k) | Self::Paused(k) => Some(k),
            Self::Absent => None,
        }
    }
}

impl Context {
    /// Creates a factory's object if it is absent, and updates it if it differs. It never prunes.
    ///
    /// The object is read from the cache if the controller has one with all its fields. If that turns out to be
    /// stale, the factory is called again on what the server has. Fields that `K` does not model are kept.
    pub async fn ensure<K: Object>(&self, factory: Factory<'_, K>) -> Result<Ensured<K>> {
        let kind = self.writable::<K>(None)?;
        let target = Target::new(self, kind, self.key_in(kind, &(factory.name)(self.key())));
        // A cache may lack the object only because of its scope.
        let mut live = match target.cached() {
            Ok(Some(cached)) if !target.is_trimmed() => Some(cached),
            _ => target.fetch().await?,
        };
        for _ in 1..ATTEMPTS {
            match factory.ensure_over(live.as_ref(), &target).await {
                Err(error) if error.is_conflict() || (error.is_not_found() && live.is_some()) => {
                    live = target.fetch().await?;
                }
                other => return other,
            }
        }
        factory.ensure_over(live.as_ref(), &target).await
    }

    /// Ensures each in order, and stops at the first error.
    pub async fn ensure_all<K: Object>(&self, factories: Vec<Factory<'_, K>>) -> Result<Vec<Ensured<K>>> {
        let mut ensured = Vec::new();
        for factory in factories {
            ensured.push(self.ensure(factory).await?);
        }
        Ok(ensured)
    }
}

impl<K: Object> Factory<'_, K> {
    /// Every write here fails with a conflict unless `live` is what the server has.
    async fn ensure_over(&self, live: Option<&Value>, target: &Target) -> Result<Ensured<K>> {
        let decode = |object: &Value| from_json::<K>(&target.kind, &target.key, object.to_string().as_bytes());
        let Some(live) = live else {
            if !self.creates {
                return Ok(Ensured::Absent);
            }
            return decode(&target.write(Verb::Create, &self.produce(None, target)?).await?).map(Ensured::Created);
        };
        let existing = decode(live)?;
        if !self.updates {
            return Ok(Ensured::Unchanged(existing));
        }
        if self.pause_annotation.as_ref().is_some_and(|name| live["metadata"]["annotations"][name] == "true") {
            return Ok(Ensured::Paused(existing));
        }
        let old = target.encode(&existing)?;
        let new = self.produce(Some(decode(live)?), target)?;
        if !target.differs(&old, &new, Value::eq) {
            return Ok(Ensured::Unchanged(existing));
        }
        let mut desired = live.clone();
        json::carry(&old, &new, &mut desired);

        // Only the server knows its defaults, and which spellings of a value are equal.
        let is_same = |a: &Value, b: &Value| json::content(a) == json::content(b);
        match target.preview(Verb::Replace, &desired).await {
            Ok(preview) if !target.differs(live, &preview, is_same) => return Ok(Ensured::Unchanged(existing)),
            Err(error) if !(self.recreates && is_invalid(&error)) => return Err(error),
            // The factory has only left out what was assigned since, such as a Job's selector.
            Err(_) if json::covers(live, &json::without_nulls(new.clone())) => return Ok(Ensured::Unchanged(existing)),
            _ => {}
        }
        if !self.recreates {
            return decode(&target.write(Verb::Replace, &desired).await?).map(Ensured::Updated);
        }
        let fresh = self.produce(None, target)?;
        target.check_creatable(&fresh).await?;
        target.delete(live).await?;
        let made = if target.cx.is_dry_run() { fresh } else { target.write(Verb::Create, &fresh).await? };
        decode(&made).map(Ensured::Recreated)
    }
}
