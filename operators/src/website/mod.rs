//! The tutorial's operator, as one of the built-in ones.

pub mod scenarios;
#[path = "../../../engine/examples/website.rs"]
pub mod tutorial;

use decklog::App;

/// Adds the operator, for sites in the zone `example.com`.
pub fn install(app: App) -> App {
    let app = tutorial::install(app, tutorial::Config { zones: vec!["example.com".into()] });
    app.scenario(scenarios::twenty_sites()).scenario(scenarios::demo())
}
