//! The Python environment that `tests/run` installs.

use std::{
    env,
    io::{self, Write},
    path::PathBuf,
    thread,
};

/// An interpreter that has `tests/requirements.txt`. Without one this reports a skip, or panics when `CI` is set.
pub fn python(purpose: &str) -> Option<PathBuf> {
    let python = env::var_os("DECKLOG_PYTHON").map(PathBuf::from);
    if python.is_none() {
        let reason = format!("{purpose} needs DECKLOG_PYTHON (tests/run sets it)");
        assert!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "{reason}, and nothing may be skipped under CI");
        // Unlike `eprintln!`, this shows when the test passes.
        writeln!(io::stderr(), "SKIPPED in {}: {reason}", thread::current().name().unwrap_or("a test")).ok();
    }
    python
}
