//! `access-log`.

mod real;
mod simulated;
