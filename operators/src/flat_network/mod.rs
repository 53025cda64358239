//! Gives Pods addresses on macvlan and ipvlan subnets.

use decklog::App;

/// Adds the operator to an app.
pub fn install(app: App) -> App {
    app
}
