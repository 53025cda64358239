//! What can go wrong with a request.

use std::time::Duration;

use http::StatusCode;
use serde_json::json;

/// What a rule does to a request that it matches.
///
/// The first three act on requests that arrive later. The others act only on watches, those already open included.
#[derive(Clone, Debug)]
pub enum Fault {
    /// Answer in the server's place.
    Answer(Answer),
    /// Let the server handle the request, then close the connection instead of answering.
    LoseAnswer,
    /// Hold the request, and pass it on when the rule is cleared.
    Stall,
    /// Deliver each event this much later, until the rule is cleared.
    Lag(Duration),
    /// Keep the watch open and send nothing. Clearing the rule delivers what was held.
    Silence,
    /// Break the connection. Events that were being held are lost.
    Cut,
    /// End the watch with an in-stream `ERROR` of code 410. Events that were being held are lost.
    Expire,
}

impl Fault {
    pub(super) fn acts_on_events(&self) -> bool {
        matches!(self, Self::Lag(_) | Self::Silence | Self::Cut | Self::Expire)
    }
}

/// A response that the proxy makes up.
#[derive(Clone, Debug)]
pub struct Answer {
    pub(super) status: u16,
    pub(super) headers: Vec<(String, String)>,
    pub(super) body: String,
}

impl Answer {
    /// A failure with the `Status` body that the server would send. 410 is what an expired watch or continue token gets.
    pub fn status(code: u16) -> Self {
        let reason = match code {
            410 => "Expired".to_owned(),
            422 => "Invalid".to_owned(),
            500 => "InternalError".to_owned(),
            504 => "Timeout".to_owned(),
            _ => {
                let status = StatusCode::from_u16(code).expect("the code is an HTTP status");
                status.canonical_reason().unwrap_or_default().replace(' ', "")
            }
        };
        let status = json!({
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": format!("the proxy answered {code}"),
            "reason": reason,
            "code": code,
        });
        Self { status: code, headers: Vec::new(), body: status.to_string() }.header("content-type", "application/json")
    }

    /// Sets a header, such as `retry-after`.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.retain(|(other, _)| !other.eq_ignore_ascii_case(name));
        self.headers.push((name.to_owned(), value.to_owned()));
        self
    }

    /// Replaces the body.
    pub fn body(self, body: impl Into<String>) -> Self {
        Self { body: body.into(), ..self }
    }
}

impl From<Answer> for Fault {
    fn from(answer: Answer) -> Self {
        Self::Answer(answer)
    }
}
