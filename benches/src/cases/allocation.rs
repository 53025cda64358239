//! What `flat-network` spends on an allocation as a subnet fills up. It has no peer: it is compared with itself.
//!
//! Half of `--objects`, so 10,000 by default, are created on one subnet of the embedded cluster, with the journal on. The
//! first tenth and the last are timed, each from the creation of its Pods until the subnet's status counts them. The
//! cluster runs in this process, so its CPU time is included. Three tenths are first created and deleted as a warm-up.

use std::{
    fmt::Debug,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use decklog::{Options, sim::Cluster};
use decklog_operators::{
    Config, Operator,
    flat_network::{
        api::{FlatNetworkSubnet, NAMESPACE},
        scenario::{namespace, pod, subnet},
    },
};
use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::{Api, Client, api::PostParams};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, from_value, json};

use super::Input;
use crate::{
    contenders::Side,
    process::{self, PATIENCE},
    report::Row,
};

const POLL: Duration = Duration::from_millis(50);
const SUBNETS: [(&str, &str); 2] = [("10.8.0.0/12", "IPv4"), ("fd00::/64", "IPv6 /64")];

pub(super) fn measure(input: &Input) -> Result<Vec<Row>> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let row = |(cidr, family)| {
        let mut row =
            Row::rate(format!("{family} allocations, last tenth (peer: the first)"), "allocations/CPU-s", 0.8);
        for _ in 0..input.repeats {
            let [first, last] = runtime.block_on(fill(cidr, input.objects / 2))?;
            row.add(Side::Peer, first);
            row.add(Side::Ours, last);
        }
        Ok(row)
    };
    SUBNETS.into_iter().map(row).collect()
}

/// The rates of the first tenth and of the last.
async fn fill(cidr: &str, pods: usize) -> Result<[f64; 2]> {
    let (client, state) = (Cluster::with_clock(0, jiff::Timestamp::now).client(), tempfile::tempdir()?);
    let app = decklog_operators::app(Config::of(Operator::FlatNetwork));
    for crd in app.crds() {
        Api::all(client.clone()).create(&PostParams::default(), crd).await?;
    }
    create::<Namespace>(&Api::all(client.clone()), namespace(NAMESPACE)).await?;
    create(&subnets(&client), subnet("crowd", cidr, json!({}))).await?;
    let engine = app.start(client.clone(), Options::new().state_dir(state.path())).await?;
    engine.ready().await?;

    let tenth = pods / 10;
    // Otherwise the first tenth alone would run with empty watch histories and no trained dictionaries.
    allocate(&client, 0..3 * tenth).await?;
    Api::<Pod>::default_namespaced(client.clone()).delete_collection(&Default::default(), &Default::default()).await?;
    counted(&client, 0).await?;

    let first = allocate(&client, 0..tenth).await?;
    allocate(&client, tenth..pods - tenth).await?;
    let last = allocate(&client, pods - tenth..pods).await?;
    engine.shutdown().await;
    Ok([first, last])
}

async fn allocate(client: &Client, numbers: Range<usize>) -> Result<f64> {
    let before = process::own_cpu_time();
    let pods = Api::<Pod>::default_namespaced(client.clone());
    for number in numbers.clone() {
        // As with generated names, the order of the names says nothing about the order of arrival.
        create(&pods, pod(&format!("pod-{:x}", number.reverse_bits()), "crowd", "auto")).await?;
    }
    counted(client, numbers.end).await?;
    let cpu = process::own_cpu_time() - before;
    Ok(numbers.len() as f64 / cpu.as_secs_f64())
}

async fn counted(client: &Client, addresses: usize) -> Result<()> {
    let began = Instant::now();
    while subnets(client).get("crowd").await?.status.and_then(|it| it.used_ip_count) != Some(addresses.try_into()?) {
        ensure!(began.elapsed() < PATIENCE, "the subnet never counted {addresses} addresses");
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

async fn create<K: Clone + Debug + Serialize + DeserializeOwned>(api: &Api<K>, object: Value) -> Result<K> {
    Ok(api.create(&PostParams::default(), &from_value(object)?).await?)
}

fn subnets(client: &Client) -> Api<FlatNetworkSubnet> {
    Api::namespaced(client.clone(), NAMESPACE)
}
