use std::{fmt, str::FromStr};

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};

use crate::Position;

/// A point in a journal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    /// Once the record at this position has been made.
    Position(Position),
    /// At this time, by the engine's clock.
    Time(Timestamp),
}

/// Text that is no moment.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is no position (1234), RFC 3339 time (2027-01-02T15:04:05Z) or age (10m, 2h30m, 1d)")]
pub struct InvalidMoment(String);

impl Moment {
    /// Before every record.
    pub const START: Self = Self::Position(0);
    /// After every record.
    pub const END: Self = Self::Position(Position::MAX);

    /// Whether a record with this position and time has been made by then.
    pub fn has_reached(self, position: Position, time: Timestamp) -> bool {
        match self {
            Self::Position(last) => position <= last,
            Self::Time(last) => time <= last,
        }
    }

    /// The last moment before this one.
    pub fn just_before(self) -> Self {
        match self {
            Self::Position(position) => Self::Position(position.saturating_sub(1)),
            Self::Time(time) => Self::Time(time.checked_sub(SignedDuration::from_nanos(1)).unwrap_or(time)),
        }
    }
}

/// An age counts back from the present, as in `kubectl logs --since`.
impl FromStr for Moment {
    type Err = InvalidMoment;

    fn from_str(text: &str) -> Result<Self, InvalidMoment> {
        let ago = |span: Span| {
            Timestamp::now().checked_sub(span.abs().to_duration(SpanRelativeTo::days_are_24_hours()).ok()?).ok()
        };
        let position = text.trim_start_matches('#').parse().ok().map(Self::Position);
        let time = || text.parse().ok().or_else(|| text.parse().ok().and_then(ago)).map(Self::Time);
        position.or_else(time).ok_or_else(|| InvalidMoment(text.into()))
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::END => f.write_str("the end of the journal"),
            Self::Position(position) => write!(f, "#{position}"),
            Self::Time(time) => write!(f, "{time:.3}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_position_a_time_or_an_age() {
        assert_eq!("#12".parse::<Moment>().unwrap(), Moment::Position(12));
        assert_eq!("1970-01-01T01:00:00+01:00".parse::<Moment>().unwrap(), Moment::Time(Timestamp::UNIX_EPOCH));
        let Ok(Moment::Time(then)) = "1d30m".parse() else { panic!("an age is a time") };
        assert_eq!(Timestamp::now().duration_since(then).as_mins(), 24 * 60 + 30);
        assert!("2027-01-02 15:04".parse::<Moment>().is_err() && "soon".parse::<Moment>().is_err());
    }
}
