//! A custom resource that stands for a disk, and a model of the cloud that has the disks.

use std::collections::BTreeMap;

use decklog::{
    App, Context, Controller, Result,
    sim::{Outside, Scenario, Sim},
};
use kube::{CustomResource, ResourceExt};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(group = "test.decklog.dev", version = "v1", kind = "Disk", namespaced, status = "DiskStatus")]
pub(crate) struct DiskSpec {
    pub(crate) size: i32,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct DiskStatus {
    pub(crate) id: String,
    pub(crate) size: i32,
    pub(crate) slot: i32,
    pub(crate) error: String,
    pub(crate) attempts: i32,
}

pub(crate) fn disk(name: &str, size: i32) -> Disk {
    Disk::new(name, DiskSpec { size })
}

impl Disk {
    pub(crate) fn state(&self) -> DiskStatus {
        self.status.clone().unwrap_or_default()
    }

    pub(crate) fn tag(&self) -> String {
        self.uid().unwrap_or_default()
    }
}

pub(crate) fn app(controller: Controller<Disk>) -> App {
    App::new("disks", &()).crd::<Disk>().controller(controller)
}

pub(crate) struct Cloud {
    outside: Outside,
    /// Each disk's tag, by its ID.
    disks: Mutex<BTreeMap<String, String>>,
    ids: Mutex<fastrand::Rng>,
}

impl Cloud {
    pub(crate) fn new(outside: Outside) -> Self {
        Self { ids: fastrand::Rng::with_seed(outside.seed()).into(), disks: Mutex::default(), outside }
    }

    pub(crate) async fn create(&self, tag: String) -> Result<String, String> {
        let id = format!("disk-{:x}", self.ids.lock().u64(..));
        self.disks.lock().insert(id.clone(), tag);
        Ok(id)
    }

    pub(crate) async fn find(&self, tag: String) -> Result<Option<String>, String> {
        Ok(self.disks.lock().iter().find(|(_, held)| **held == tag).map(|(id, _)| id.clone()))
    }

    /// As `find`, from an index that lags.
    pub(crate) async fn search(&self, tag: String) -> Result<Option<String>, String> {
        if self.outside.fault("stale search") { Ok(None) } else { self.find(tag).await }
    }

    pub(crate) async fn delete(&self, tag: String) -> Result<(), String> {
        self.disks.lock().retain(|_, held| *held != tag);
        Ok(())
    }

    pub(crate) fn tags(&self) -> Vec<String> {
        let mut tags: Vec<_> = self.disks.lock().values().cloned().collect();
        tags.sort();
        tags
    }
}

/// The right way to get a disk's ID.
pub(crate) async fn find_or_create(disk: &Disk, cx: &Context) -> Result<String> {
    match cx.effect("find", disk.tag(), Cloud::find).await? {
        Some(id) => Ok(id),
        None => Ok(cx.effect("create", disk.tag(), Cloud::create).await?),
    }
}

pub(crate) const ONE_EACH: &str = "the cloud has one disk for each Disk";

pub(crate) fn with_cloud(scenario: Scenario) -> Scenario {
    scenario.model(Cloud::new).at_rest(ONE_EACH, |sim: &Sim| {
        let mut wanted: Vec<_> = sim.list::<Disk>().iter().map(Disk::tag).collect();
        wanted.sort();
        let held = sim.model::<Cloud>().tags();
        if held == wanted { Ok(()) } else { Err(format!("it has {held:?} for {wanted:?}").into()) }
    })
}
