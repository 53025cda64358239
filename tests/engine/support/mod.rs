//! What the tests share.

mod browser;
mod journal;
mod operator;
mod scene;
mod seen;
mod widget;

pub(crate) use std::{sync::Arc, time::Duration};

pub(crate) use decklog::{Action, App, Context, Controller, Key, Result, Timeouts, Watch};
pub(crate) use decklog_store::{Outcome, Record, Trigger};
pub(crate) use decklog_tests::{Answer, Fault, Match, Server, eventually};
pub(crate) use k8s_openapi::api::core::v1::ConfigMap;
pub(crate) use kube::ResourceExt;
pub(crate) use serde_json::{Value, json};

pub(crate) use self::{
    browser::in_browser,
    journal::{Run, StateDir},
    operator::{Finished, Operator, command, finish, operator},
    scene::{Namespaced, Scene, second_server},
    seen::{Log, Seen, until, with},
    widget::{Widget, WidgetStatus, open_crd},
};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const HOUR: Duration = Duration::from_secs(3600);

/// An app of one controller.
pub(crate) fn app<K: decklog::Object>(controller: Controller<K>) -> App {
    App::new("test", &()).controller(controller)
}

/// What [`Scene::put`] stored.
pub(crate) fn value(map: &ConfigMap) -> &str {
    map.data.as_ref().and_then(|data| data.get("value")).map_or("", String::as_str)
}

/// A ConfigMap as [`Scene::put`] would store it.
pub(crate) fn config_map(name: &str, value: &str) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": {"value": value}})).unwrap()
}

/// Notes `name=value` for each run, and `-name=value` for each deletion.
pub(crate) fn observer(seen: &Seen<String>) -> Controller<ConfigMap> {
    let note = |sign: &'static str| {
        with(seen, move |map: Arc<ConfigMap>, _, seen| async move {
            seen.push(format!("{sign}{}={}", map.name_any(), value(&map)));
            Ok(Action::done())
        })
    };
    Controller::new("observer").reconcile(note("")).on_deleted(note("-"))
}

/// Waits until no controller has a run under way or waiting.
pub(crate) async fn idle(engine: &decklog::Engine) {
    until("the engine is idle", || {
        engine.status().controllers.iter().all(|controller| controller.waiting == 0 && controller.running.is_empty())
    })
    .await;
}
