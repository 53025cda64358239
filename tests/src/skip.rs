//! Saying that a test could not run here.

use std::{
    env,
    io::{self, Write},
    thread,
};

/// Reports the calling test as skipped, or fails it when `CI` is set.
pub fn skip(reason: &str) {
    assert!(env::var_os("CI").is_none_or(|ci| ci.is_empty()), "{reason}, and no test may be skipped under CI");
    // The test harness would swallow `eprintln!` from a test that passes.
    let _ = writeln!(io::stderr(), "SKIPPED {}: {reason}", thread::current().name().unwrap_or("a test"));
}
