//! The tasks of a service's client belong to no controller.

use std::sync::{OnceLock, mpsc as blocking};

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::support::*;

/// The way to a task that answers, like a pooled connection.
struct Connection(mpsc::UnboundedSender<oneshot::Sender<()>>);

impl Connection {
    fn open(ended: &Seen<()>) -> Self {
        let (requests, mut received) = mpsc::unbounded_channel::<oneshot::Sender<()>>();
        let note = NoteOnDrop(ended.clone());
        tokio::spawn(async move {
            let _note = note;
            while let Some(reply) = received.recv().await {
                tokio::time::sleep(Duration::from_millis(1)).await;
                reply.send(()).ok();
            }
        });
        Self(requests)
    }

    async fn answers(&self) -> bool {
        let (reply, answer) = oneshot::channel();
        self.0.send(reply).is_ok() && answer.await.is_ok()
    }
}

struct NoteOnDrop(Seen<()>);

impl Drop for NoteOnDrop {
    fn drop(&mut self) {
        self.0.push(());
    }
}

/// It opens one connection as it is built, and another during its first call.
struct Client {
    eager: Connection,
    lazy: OnceLock<Connection>,
    ended: Seen<()>,
}

impl Client {
    async fn ping(&self, (): ()) -> Result<[bool; 2], String> {
        let eager = self.eager.answers().await;
        let lazy = self.lazy.get_or_init(|| Connection::open(&self.ended)).answers().await;
        Ok([eager, lazy])
    }
}

/// The controllers `first` and `second`, each of which pings for the objects labelled with its name.
fn pingers(seen: &Seen<String>, ended: &Seen<()>, after_first: impl Fn() + Send + Sync + 'static) -> App {
    let after_first = Arc::new(after_first);
    let pinger = |name: &'static str| {
        let ping = with(&(seen.clone(), after_first.clone()), move |_: Arc<ConfigMap>, cx, state| async move {
            let (seen, after_first) = state;
            seen.push(format!("{name} {:?}", cx.effect("ping", (), Client::ping).await?));
            if name == "first" {
                after_first();
            }
            Ok(Action::done())
        });
        Controller::new(name).labels(format!("for={name}")).reconcile(ping)
    };
    let ended = ended.clone();
    app(pinger("first")).controller(pinger("second")).service(move || {
        std::future::ready(Ok(Client { eager: Connection::open(&ended), lazy: OnceLock::new(), ended: ended.clone() }))
    })
}

#[tokio::test]
async fn a_service_outlives_the_controller_that_first_used_it_and_ends_with_the_engine() {
    let Some(scene) = Scene::new().await else { return };
    let (seen, ended) = (Seen::new(), Seen::new());
    let engine = scene.start(pingers(&seen, &ended, || {})).await;
    scene.put_labelled("a", "1", json!({"for": "first"})).await;
    seen.at_least(1).await;
    engine.remove("first").await.unwrap();
    scene.put_labelled("b", "1", json!({"for": "second"})).await;
    assert_eq!(seen.at_least(2).await, ["first [true, true]", "second [true, true]"]);
    assert_eq!(ended.all().len(), 0);
    engine.shutdown().await;
    drop(engine);
    ended.at_least(2).await;
}

#[tokio::test]
async fn a_service_answers_while_the_controller_that_first_used_it_is_blocked() {
    let Some(scene) = Scene::new().await else { return };
    let seen = Seen::new();
    let (release, released) = blocking::channel::<()>();
    let released = Mutex::new(released);
    let block = move || released.lock().recv().unwrap_or_default();
    let _engine = scene.start(pingers(&seen, &Seen::new(), block)).await;
    scene.put_labelled("a", "1", json!({"for": "first"})).await;
    seen.at_least(1).await;
    scene.put_labelled("b", "1", json!({"for": "second"})).await;
    assert_eq!(seen.at_least(2).await, ["first [true, true]", "second [true, true]"]);
    drop(release);
}
