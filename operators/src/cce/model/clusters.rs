//! The model's CCE service.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{
    CA, CLIENT_CERTIFICATE, CLIENT_KEY, Call,
    inventory::{Kind, Refusal, Visit},
};

pub(super) const CLUSTER_TICKS: u32 = 20;
const POOL_TICKS: u32 = 10;

impl Visit<'_> {
    pub(super) fn cce(&mut self, call: &Call, path: &[&str]) -> Result<Value, Refusal> {
        match (call.method, path) {
            ("GET", ["clusters"]) => Ok(list(self.all(Kind::Cluster, None))),
            ("POST", ["clusters"]) => self.add_cluster(call),
            ("GET", ["clusters", id]) => self.get(Kind::Cluster, id),
            ("PUT", ["clusters", id]) => self.update_cluster(id, call),
            ("DELETE", ["clusters", id]) => self.remove_cluster(id),
            ("POST", ["clusters", id, "clustercert"]) => Ok(certificate(&self.get(Kind::Cluster, id)?)),
            ("POST", ["clusters", id, "operation", "upgrade"]) => {
                let target = call.text("/spec/clusterUpgradeAction/targetVersion")?;
                if self.settled(Kind::Cluster, id)?["spec"]["version"].as_str() >= Some(target) {
                    return Err(Refusal::invalid("the target version must be higher"));
                }
                Ok(json!({"metadata": {"uid": self.start_task(id, "Upgrading", "version", target)?}}))
            }
            ("POST", ["clusters", id, "operation", "resize"]) => {
                Ok(json!({"jobID": self.start_task(id, "Resizing", "flavor", call.text("/flavorResize")?)?}))
            }
            ("GET", ["clusters", _, "operation", "upgrade", "tasks", id] | ["jobs", id]) => self.get(Kind::Task, id),
            ("GET", ["clusters", id, "nodes"]) => Ok(list(self.pools(id)?.iter().flat_map(nodes).collect())),
            ("GET", ["clusters", id, "nodepools"]) => Ok(list(self.pools(id)?)),
            ("POST", ["clusters", id, "nodepools"]) => self.add_pool(id, call),
            ("PUT", ["clusters", cluster, "nodepools", id]) => {
                let (mut pool, spec) = (self.pool(cluster, id)?, &call.body["spec"]);
                pool["metadata"]["name"] = call.text("/metadata/name")?.into();
                pool["spec"]["autoscaling"] = spec["autoscaling"].clone();
                if spec["ignoreInitialNodeCount"] != true {
                    pool["spec"]["initialNodeCount"] = spec["initialNodeCount"].as_u64().unwrap_or(0).into();
                }
                self.change(id, in_phase(&pool, "Synchronizing"), Some(pool.clone()), POOL_TICKS);
                Ok(pool)
            }
            ("DELETE", ["clusters", cluster, "nodepools", id]) => {
                let pool = in_phase(&self.pool(cluster, id)?, "Deleting");
                self.change(id, pool.clone(), None, POOL_TICKS);
                Ok(pool)
            }
            _ => Err(Refusal::no_such_api()),
        }
    }

    fn add_cluster(&mut self, call: &Call) -> Result<Value, Refusal> {
        for field in ["/kind", "/apiVersion", "/spec/flavor", "/spec/containerNetwork/mode"] {
            call.text(field)?;
        }
        if call.body["spec"]["authentication"]["mode"] == "authenticating_proxy" {
            for field in ["ca", "cert", "privateKey"] {
                let value = call.text(&format!("/spec/authentication/authenticatingProxy/{field}"))?;
                BASE64_STANDARD.decode(value).map_err(|_| Refusal::invalid(format!("{field} is not base64")))?;
            }
        }
        self.require_unused(call.text("/metadata/name")?, "")?;
        let subnet = call.text("/spec/hostNetwork/subnet")?;
        self.require_subnet(call.text("/spec/hostNetwork/vpc")?, subnet)?;
        let (eips, mut uses) = (self.all(Kind::Eip, None), vec![subnet]);
        if let Ok(address) = call.text("/spec/extendParam/clusterExternalIP") {
            let eip = eips.iter().find(|eip| eip["public_ip_address"] == address).and_then(|eip| eip["id"].as_str());
            let eip = eip.ok_or_else(|| Refusal::invalid(format!("no EIP has the address {address}")))?;
            self.require_free_eip(eip)?;
            uses.push(eip);
        }
        self.create(
            Kind::Cluster,
            &uses,
            [in_phase(call.body, "Creating"), available(call.body.clone())],
            CLUSTER_TICKS,
        )
    }

    fn update_cluster(&mut self, id: &str, call: &Call) -> Result<Value, Refusal> {
        let mut cluster = self.settled(Kind::Cluster, id)?;
        self.require_unused(call.text("/metadata/alias")?, id)?;
        cluster["metadata"]["alias"] = call.body["metadata"]["alias"].clone();
        if let Some(description) = call.body["spec"].get("description") {
            cluster["spec"]["description"] = description.clone();
        }
        if let Ok(group) = call.text("/spec/hostNetwork/SecurityGroup") {
            cluster["spec"]["hostNetwork"]["SecurityGroup"] = group.into();
        }
        self.change(id, cluster.clone(), Some(cluster.clone()), 0);
        Ok(cluster)
    }

    fn remove_cluster(&mut self, id: &str) -> Result<Value, Refusal> {
        let (cluster, pools) = (in_phase(&self.settled(Kind::Cluster, id)?, "Deleting"), self.pools(id)?);
        if pools.iter().flat_map(nodes).any(|node| node["status"]["phase"] != "Active") {
            return Err(Refusal::conflict("nodes are changing"));
        }
        for pool in &pools {
            self.change(
                pool["metadata"]["uid"].as_str().unwrap_or_default(),
                in_phase(pool, "Deleting"),
                None,
                POOL_TICKS,
            );
        }
        self.change(id, cluster.clone(), None, CLUSTER_TICKS);
        Ok(cluster)
    }

    /// Changes one field of a cluster's spec, slowly. Gives the task's ID.
    fn start_task(&mut self, id: &str, phase: &str, field: &str, target: &str) -> Result<Value, Refusal> {
        let mut cluster = self.settled(Kind::Cluster, id)?;
        let (meanwhile, does_fail) = (in_phase(&cluster, phase), self.inventory.tasks_fail);
        if !does_fail {
            cluster["spec"][field] = target.into();
        }
        self.change(id, meanwhile, Some(cluster), CLUSTER_TICKS);
        let states = ["Running", if does_fail { "Failed" } else { "Success" }].map(|phase| in_phase(&json!({}), phase));
        Ok(self.create(Kind::Task, &[], states, CLUSTER_TICKS)?["metadata"]["uid"].take())
    }

    fn add_pool(&mut self, cluster: &str, call: &Call) -> Result<Value, Refusal> {
        self.settled(Kind::Cluster, cluster)?;
        call.text("/metadata/name")?;
        for field in ["flavor", "az", "login/sshKey", "rootVolume/volumetype", "dataVolumes/0/volumetype"] {
            call.text(&format!("/spec/nodeTemplate/{field}"))?;
        }
        self.create(Kind::Pool, &[cluster], ["Synchronizing", ""].map(|phase| in_phase(call.body, phase)), POOL_TICKS)
    }

    fn pools(&self, cluster: &str) -> Result<Vec<Value>, Refusal> {
        self.get(Kind::Cluster, cluster).map(|_| self.all(Kind::Pool, Some(cluster)))
    }

    fn pool(&self, cluster: &str, id: &str) -> Result<Value, Refusal> {
        self.settled(Kind::Cluster, cluster).and_then(|_| self.settled(Kind::Pool, id))
    }

    fn require_unused(&self, name: &str, own_id: &str) -> Result<(), Refusal> {
        let has_name = |it: &Value| it["uid"] != own_id && (it["name"] == name || it["alias"] == name);
        let is_taken = self.all(Kind::Cluster, None).iter().any(|cluster| has_name(&cluster["metadata"]));
        if is_taken { Err(Refusal::conflict(format!("the name {name} is taken"))) } else { Ok(()) }
    }
}

pub(super) fn available(mut cluster: Value) -> Value {
    let mut endpoints = vec![json!({"type": "Internal", "url": "https://10.224.0.2:5443"})];
    let address = cluster["spec"]["extendParam"]["clusterExternalIP"].as_str();
    endpoints.extend(address.map(|address| json!({"type": "External", "url": format!("https://{address}:5443")})));
    cluster["metadata"]["alias"] = cluster["metadata"]["name"].clone();
    cluster["spec"]["az"] = "zone-a".into();
    cluster["status"] = json!({"phase": "Available", "endpoints": endpoints});
    cluster
}

fn certificate(cluster: &Value) -> Value {
    let entries = cluster["status"]["endpoints"].as_array().into_iter().flatten().map(|endpoint| {
        let name = if endpoint["type"] == "External" { "externalClusterTLSVerify" } else { "internalCluster" };
        json!({"name": name, "cluster": {"server": endpoint["url"], "certificate-authority-data": CA}})
    });
    let user = json!({"client-certificate-data": CLIENT_CERTIFICATE, "client-key-data": CLIENT_KEY});
    json!({"kind": "Config", "clusters": Value::from_iter(entries), "users": [{"name": "user", "user": user}]})
}

fn nodes(pool: &Value) -> Vec<Value> {
    let phase = match pool["status"]["phase"].as_str() {
        Some("Synchronizing") => "Installing",
        Some("Deleting") => "Deleting",
        _ => "Active",
    };
    (0..pool["spec"]["initialNodeCount"].as_u64().unwrap_or(0)).map(|_| in_phase(&json!({}), phase)).collect()
}

fn list(items: Vec<Value>) -> Value {
    json!({"kind": "List", "apiVersion": "v3", "items": (!items.is_empty()).then_some(items)})
}

fn in_phase(object: &Value, phase: &str) -> Value {
    let mut object = object.clone();
    object["status"]["phase"] = phase.into();
    object
}
