use std::time::Duration;

/// How long an engine waits for things.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    /// For an API server's answer, or the next part of it. 60 s by default.
    pub request: Duration,
    /// For a watch to end, which is how a silent one is noticed. 2 min by default.
    pub watch: Duration,
    /// Between audits, which list everything in full. 10 h by default.
    pub audit: Duration,
    /// For runs under way to finish when stopping, before they are cancelled. 20 s by default.
    pub drain: Duration,
    /// Before a handler, predicate or map function that blocks its thread is reported. 5 s by default.
    pub blocked: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [request, watch, audit, drain, blocked] = [60, 120, 36_000, 20, 5].map(Duration::from_secs);
        Self { request, watch, audit, drain, blocked }
    }
}
