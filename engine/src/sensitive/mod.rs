//! Values that the journal must not hold.

mod placeholder;

use std::{cell::Cell, fmt, str::FromStr};

use decklog_store::withhold::{PLACEHOLDER, SENSITIVE};
use placeholder::Placeholder;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};
use serde_json::Value;

thread_local! {
    // `expose` has no context to tell. A replayed run stays on one thread.
    static PLACEHOLDER_WAS_EXPOSED: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread has looked at a placeholder since it last asked.
pub(crate) fn take_exposure() -> bool {
    PLACEHOLDER_WAS_EXPOSED.take()
}

/// A value in an app's configuration, or in an effect's input, output or error, that the journal must not hold.
///
/// Replay gets a placeholder: `"withheld"` for each string, zero for each number, and empty collections. A run that
/// [exposes](Self::expose) one and then differs is unverifiable.
///
/// It serializes inside a marker for the journal to find, so send other systems what `expose` gives. It deserializes
/// with or without that.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Sensitive<T>(Content<T>);

#[derive(Clone, PartialEq, Eq, Hash)]
enum Content<T> {
    Known(T),
    /// With a placeholder, if the type can have one.
    Withheld(Option<T>),
}

impl<T> Sensitive<T> {
    /// Wraps a value.
    pub fn new(value: T) -> Self {
        Self(Content::Known(value))
    }

    /// The value itself.
    ///
    /// # Panics
    /// In replay only, for a type that cannot have a placeholder, such as an address. That ends the run as
    /// unverifiable, so expose such a value only in a service or an effect.
    pub fn expose(&self) -> &T {
        match &self.0 {
            Content::Known(value) => value,
            Content::Withheld(placeholder) => {
                PLACEHOLDER_WAS_EXPOSED.set(true);
                placeholder
                    .as_ref()
                    .expect("the journal withholds this value; expose it only in a service or an effect")
            }
        }
    }
}

impl<T: Default> Default for Sensitive<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T> fmt::Debug for Sensitive<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Sensitive(..)")
    }
}

impl<T: FromStr> FromStr for Sensitive<T> {
    type Err = T::Err;

    fn from_str(text: &str) -> Result<Self, T::Err> {
        text.parse().map(Self::new)
    }
}

impl<T: Serialize> Serialize for Sensitive<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut marker = serializer.serialize_map(Some(1))?;
        match &self.0 {
            Content::Known(value) => marker.serialize_entry(SENSITIVE, value)?,
            Content::Withheld(_) => marker.serialize_entry(SENSITIVE, PLACEHOLDER)?,
        }
        marker.end()
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Sensitive<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if value[SENSITIVE] == PLACEHOLDER {
            return Ok(Self(Content::Withheld(T::deserialize(Placeholder).ok())));
        }
        // serde's own message would quote the value.
        let mismatch = |_| de::Error::custom(format_args!("a sensitive value is no {}", std::any::type_name::<T>()));
        T::deserialize(value.get(SENSITIVE).unwrap_or(&value)).map(Self::new).map_err(mismatch)
    }
}

#[cfg(test)]
mod tests {
    use std::{collections::BTreeMap, net::SocketAddr};

    use decklog_store::withhold::sensitive_values;

    use super::*;

    fn as_replayed<T: Serialize + de::DeserializeOwned>(value: T) -> Sensitive<T> {
        let recorded = sensitive_values(&serde_json::to_string(&Sensitive::new(value)).unwrap());
        assert_eq!(recorded, r#"{"$sensitive":"withheld"}"#);
        serde_json::from_str(&recorded).unwrap()
    }

    #[test]
    fn nothing_of_a_value_is_recorded_and_replay_gets_one_of_its_type() {
        #[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
        struct Login {
            password: String,
            pin: (u32, bool),
            users_by_token: BTreeMap<String, String>,
            note: Option<String>,
        }
        let login = as_replayed(Login { users_by_token: [("hush".into(), "a".into())].into(), ..Login::default() });
        assert!(!take_exposure());
        assert_eq!(*login.expose(), Login { password: PLACEHOLDER.into(), ..Login::default() });
        assert!(take_exposure());
    }

    #[test]
    fn a_type_with_no_placeholder_can_still_be_passed_around() {
        let address = as_replayed(SocketAddr::from(([127, 0, 0, 1], 1)));
        assert_eq!(serde_json::to_value(&address).unwrap()[SENSITIVE], PLACEHOLDER);
        assert!(std::panic::catch_unwind(|| *address.expose()).is_err() && take_exposure());
    }
}
