//! Text for people to read.

use std::{
    error::Error,
    fmt::{self, Display, Write},
};

/// An error's message, followed by those of its causes that it does not already quote.
pub fn with_causes(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(error.source(), |cause| (*cause).source()).map(ToString::to_string);
    causes.fold(error.to_string(), |all, cause| if all.contains(&cause) { all } else { format!("{all}: {cause}") })
}

/// Whether a character makes a terminal show the text around it in another order.
pub fn reorders_text(c: char) -> bool {
    matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Shows text from a cluster or a handler on one line, with its control characters escaped.
pub struct Printable<T>(pub T);

impl<T: Display> Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| match c.is_control() || reorders_text(c) {
            true => c.escape_default().fmt(f),
            false => f.write_char(c),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_no_control_characters() {
        assert_eq!(Printable("é \"a\"\n\x1b[2J\u{9b}").to_string(), r#"é "a"\n\u{1b}[2J\u{9b}"#);
    }
}
