//! Sends the same requests to the embedded cluster and to a real kube-apiserver, and compares the answers.
//! `docs/embedded-cluster.md` says what is compared, and `script.rs` how a script is written.

mod compare;
mod kubectl;
mod openapi;
mod random;
mod run;
mod script;
mod side;
mod watch;

use decklog_tests::{Server, ServerOptions};

use crate::script::Script;

macro_rules! scripts {
    ($($file:ident)*) => {$(
        #[tokio::test]
        async fn $file() {
            let Some(server) = Server::shared().await else { return };
            run::all(server, Script::parse_all(include_str!(concat!("scripts/", stringify!($file), ".txt")))).await;
        }
    )*};
}

scripts!(objects patches apply reads kinds custom definitions);

#[tokio::test]
async fn random_writes() {
    let Some(server) = Server::shared().await else { return };
    run::all(server, random::seeds(40).map(random::writes).collect()).await;
}

#[tokio::test]
async fn collection() {
    let Some(server) = Server::start(ServerOptions { controllers: true, ..Default::default() }).await else { return };
    let mut scripts = Script::parse_all(include_str!("scripts/collection.txt"));
    scripts.extend(random::seeds(10).map(random::owners));
    run::all(&server, scripts).await;
}
