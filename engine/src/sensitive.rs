use std::{fmt, str::FromStr};

use decklog_store::withhold::SENSITIVE;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser::SerializeMap};
use serde_json::Value;

/// A value in an app's configuration, or in an effect's input, output or error, that the journal must not hold.
///
/// Replay gets a placeholder: `"withheld"` for each string and zero for each number. It serializes inside a marker
/// for the journal to find, so send [`expose`](Self::expose) to other systems. It deserializes with or without that.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Sensitive<T>(T);

impl<T> Sensitive<T> {
    /// Wraps a value.
    pub fn new(value: T) -> Self {
        Self(value)
    }

    /// The value itself.
    pub fn expose(&self) -> &T {
        &self.0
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
        text.parse().map(Self)
    }
}

impl<T: Serialize> Serialize for Sensitive<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut marker = serializer.serialize_map(Some(1))?;
        marker.serialize_entry(SENSITIVE, &self.0)?;
        marker.end()
    }
}

impl<'de, T: de::DeserializeOwned> Deserialize<'de> for Sensitive<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        // serde's own message would quote the value.
        let mismatch = |_| de::Error::custom(format_args!("a sensitive value is no {}", std::any::type_name::<T>()));
        T::deserialize(value.get(SENSITIVE).unwrap_or(&value)).map(Self).map_err(mismatch)
    }
}
