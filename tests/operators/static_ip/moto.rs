//! moto, a stand-in for EC2, with a client that looks at it independently of the operator.

use std::{collections::BTreeSet, path::Path};

use anyhow::Context;
use aws_sdk_ec2::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{Filter, InstanceNetworkInterfaceSpecification, IpPermission},
};
use decklog_operators::static_ip::api::MANAGED_TAG;
use decklog_tests::{Process, eventually};
use tempfile::TempDir;

use crate::support::{NOWHERE, aws_environment};

/// A server on 127.0.0.1. Dropping it stops the server.
pub(super) struct Moto {
    pub(super) url: String,
    ec2: Client,
    pub(super) vpc: String,
    subnet: String,
    _process: (Process, TempDir),
}

impl Moto {
    pub(super) async fn start(python: &Path) -> Self {
        let dir = TempDir::new().unwrap();
        let args = ["-m", "moto.server", "-H", "127.0.0.1", "-p", "0"];
        let env = aws_environment(NOWHERE);
        let env = [env, vec![("MOTO_EC2_LOAD_DEFAULT_AMIS", "false".into())]].concat();
        let mut process = Process::spawn_with(python, &args, dir.path(), &env);
        let url = eventually("moto listens", async || {
            process.assert_running();
            let log = process.log();
            Ok(log
                .split_once("Running on ")
                .and_then(|(_, rest)| rest.split_once('\n'))
                .context("no port")?
                .0
                .to_owned())
        })
        .await;
        let config = Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .http_client(aws_smithy_http_client::Builder::new().build_http())
            .credentials_provider(Credentials::new("observer", "observer", None, None, "the test"))
            .region(Region::new("eu-west-1"))
            .endpoint_url(&url);
        let ec2 = Client::from_conf(config.build());
        let vpc = ec2.create_vpc().cidr_block("10.0.0.0/16").send().await.unwrap().vpc.unwrap().vpc_id.unwrap();
        let subnet = ec2.create_subnet().vpc_id(&vpc).cidr_block("10.0.0.0/24").send().await.unwrap();
        Self { url, ec2, vpc, subnet: subnet.subnet.unwrap().subnet_id.unwrap(), _process: (process, dir) }
    }

    /// Launches an instance with a public address and a security group of its own.
    pub(super) async fn launch(&self, name: &str) -> String {
        let group = self.ec2.create_security_group().vpc_id(&self.vpc).group_name(name).description(name);
        let group = group.send().await.unwrap().group_id.unwrap();
        let interface = InstanceNetworkInterfaceSpecification::builder().device_index(0).subnet_id(&self.subnet);
        let interface = interface.associate_public_ip_address(true).groups(group).build();
        let request = self.ec2.run_instances().image_id("ami-12345678").min_count(1).max_count(1);
        let launched = request.network_interfaces(interface).send().await.unwrap();
        launched.instances()[0].instance_id().unwrap().into()
    }

    /// An instance's public address, and the IDs of its groups.
    pub(super) async fn interface(&self, instance: &str) -> (Option<String>, BTreeSet<String>) {
        let found = self.ec2.describe_instances().instance_ids(instance).send().await.unwrap();
        let interface = &found.reservations()[0].instances()[0].network_interfaces()[0];
        let groups = interface.groups().iter().filter_map(|group| group.group_id.clone());
        (interface.association().and_then(|association| association.public_ip.clone()), groups.collect())
    }

    /// Every address in the account.
    pub(super) async fn addresses(&self) -> BTreeSet<String> {
        let found = self.ec2.describe_addresses().send().await.unwrap();
        found.addresses().iter().filter_map(|address| address.public_ip.clone()).collect()
    }

    /// The permissions of each managed group, as in `in tcp 22-22 192.0.2.0/24`.
    pub(super) async fn groups(&self) -> Vec<BTreeSet<String>> {
        let managed = Filter::builder().name(format!("tag:{MANAGED_TAG}")).values("true").build();
        let found = self.ec2.describe_security_groups().filters(managed).send().await.unwrap();
        let groups = found.security_groups().iter();
        groups.map(|it| &lines("in", it.ip_permissions()) | &lines("out", it.ip_permissions_egress())).collect()
    }
}

fn lines(direction: &str, permissions: &[IpPermission]) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for it in permissions {
        let (protocol, from, to) = (it.ip_protocol().unwrap(), it.from_port.unwrap_or(-1), it.to_port.unwrap_or(-1));
        let ipv6 = it.ipv6_ranges().iter().filter_map(|range| range.cidr_ipv6());
        for cidr in it.ip_ranges().iter().filter_map(|range| range.cidr_ip()).chain(ipv6) {
            lines.insert(format!("{direction} {protocol} {from}-{to} {cidr}"));
        }
    }
    lines
}
