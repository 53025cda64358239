//! Handing out unique numbers: a number index in a serial controller.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use decklog::{
    Action, App, Context, Controller, Result, Watch,
    sim::{Fault, Scenario, Sim},
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::Patch;
use serde_json::json;

const SEEDS: u64 = 60;

fn port(map: &ConfigMap) -> Option<u128> {
    map.data.as_ref()?.get("port")?.parse().ok()
}

async fn allocate(map: Arc<ConfigMap>, cx: Context) -> Result<Action> {
    if port(&map).is_none() {
        let free = cx.numbers::<ConfigMap>("ports", "tcp")?.first_free(8000..=8999).ok_or("no port is free")?;
        cx.patch::<ConfigMap>(cx.key(), Patch::Merge(json!({"data": {"port": free.to_string()}}))).await?;
    }
    Ok(Action::done())
}

fn scenario(configure: fn(Controller<ConfigMap>) -> Controller<ConfigMap>) -> Scenario {
    let app = move || {
        let own = Watch::new().index_numbers("ports", |map| port(map).map(|port| ("tcp".into(), port)));
        App::new("ports", &()).controller(configure(Controller::on("ports", own)).reconcile(allocate))
    };
    let script = async |sim: &Sim| {
        for name in ["a", "b", "c", "d"] {
            sim.apply(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})).await?;
        }
        Ok(())
    };
    Scenario::new("ports", app, script).quiet(Duration::from_secs(10)).end_state(|sim| {
        let ports = BTreeSet::from_iter(sim.list::<ConfigMap>().iter().flat_map(port));
        ports.iter().copied().eq(8000..8004).then_some(()).ok_or(format!("the ports are {ports:?}").into())
    })
}

#[test]
fn a_serial_controller_never_hands_out_a_number_twice() {
    scenario(Controller::serial).chaos(0..SEEDS).assert_passed();
}

#[test]
fn one_run_at_a_time_is_not_enough_when_an_answer_is_lost() {
    let report = scenario(|controller| controller.concurrency(1)).chaos(0..SEEDS);
    let faults = report.failure.expect("a number is handed out twice").faults;
    assert!(faults.iter().any(|injection| injection.fault == Fault::LostWriteAnswer), "{faults:?}");
}
