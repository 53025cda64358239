use decklog_tests::Server;

use crate::support::Decklog;

#[tokio::test]
async fn starts_and_stops() {
    let Some(server) = Server::shared().await else { return };
    Decklog::start(server, &["flat-network"]).await.stop();
}
