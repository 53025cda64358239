//! Makes a value of whatever type asks for one.

use std::iter::{empty, repeat_n};

use decklog_store::withhold::PLACEHOLDER;
use serde::de::{
    Deserializer, IntoDeserializer, Visitor,
    value::{Error, MapDeserializer, SeqDeserializer},
};

#[derive(Clone, Copy)]
pub(super) struct Placeholder;

macro_rules! answer {
    ($($($method:ident)+ => |$visitor:ident| $answer:expr;)+) => {$($(
        fn $method<V: Visitor<'de>>(self, $visitor: V) -> Result<V::Value, Error> {
            $answer
        }
    )+)+};
}

impl<'de> Deserializer<'de> for Placeholder {
    type Error = Error;

    answer! {
        deserialize_any => |visitor| visitor.visit_str(PLACEHOLDER);
        deserialize_bool => |visitor| visitor.visit_bool(false);
        deserialize_i8 deserialize_i16 deserialize_i32 deserialize_i64 deserialize_i128 deserialize_f32 deserialize_f64
        deserialize_u8 deserialize_u16 deserialize_u32 deserialize_u64 deserialize_u128 => |visitor| visitor.visit_u64(0);
        deserialize_option => |visitor| visitor.visit_none();
        deserialize_seq => |visitor| visitor.visit_seq(SeqDeserializer::new(empty::<Self>()));
        deserialize_map => |visitor| visitor.visit_map(MapDeserializer::new(empty::<(Self, Self)>()));
    }

    fn deserialize_tuple<V: Visitor<'de>>(self, length: usize, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_seq(SeqDeserializer::new(repeat_n(self, length)))
    }

    fn deserialize_struct<V: Visitor<'de>>(self, _: &str, fields: &[&str], visitor: V) -> Result<V::Value, Error> {
        self.deserialize_tuple(fields.len(), visitor)
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, _: &str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    serde::forward_to_deserialize_any!(char str string bytes byte_buf unit unit_struct tuple_struct enum identifier ignored_any);
}

impl IntoDeserializer<'_> for Placeholder {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
