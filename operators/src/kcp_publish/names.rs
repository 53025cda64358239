//! The names that kcp accepts. One that it refuses in the export would keep every other change out.

use std::sync::LazyLock;

use regex::Regex;

/// A form of name.
pub(super) struct Form {
    pattern: LazyLock<Regex>,
    example: &'static str,
}

macro_rules! form {
    ($pattern:literal, $example:literal) => {
        Form { pattern: LazyLock::new(|| Regex::new($pattern).expect("the pattern is valid")), example: $example }
    };
}

pub(super) static WORD: Form = form!("^[a-z]([-a-z0-9]{0,61}[a-z0-9])?$", "a lowercase name such as widgets");
pub(super) static CLAIMED: Form = form!("^[a-z][-a-z0-9]*[a-z0-9]$", "a lowercase plural such as secrets");
pub(super) static KIND: Form = form!("^[A-Za-z]([-A-Za-z0-9]{0,57}[A-Za-z0-9])?$", "a kind such as Widget");
pub(super) static VERSION: Form = form!("^v[1-9][0-9]*([a-z]+[1-9][0-9]*)?$", "a version such as v1 or v2beta1");
pub(super) static DOMAIN: Form =
    form!(r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$", "a lowercase name such as example.com");
pub(super) static LABEL_VALUE: Form = form!("^[A-Za-z0-9]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?$", "the value of a label");

impl Form {
    pub(super) fn check(&self, what: &str, name: &str) -> Result<(), String> {
        self.pattern.is_match(name).then_some(()).ok_or_else(|| format!("{what} {name:?} is not {}", self.example))
    }
}
