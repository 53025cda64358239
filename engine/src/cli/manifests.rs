//! `manifests`.

use clap::{ArgMatches, Args, Command, parser::ValueSource};
use decklog_store::{LOCAL, withhold::SENSITIVE};
use serde_json::{Value, json};

use super::{Conclusion, Output, run::PortableFlags};
use crate::App;

const PORT: u16 = 8080;
const USER: u32 = 65532;
/// The drain takes 20 s at most, and the last write to the disk 8 s.
const GRACE_SECONDS: u32 = 40;

#[derive(Args)]
#[command(next_help_heading = "Deployment")]
pub(super) struct ManifestFlags {
    /// The image, whose entry point is this binary [default: the app's name and version]
    #[arg(long)]
    image: Option<String>,
    /// The namespace to run in, which must exist
    #[arg(long, value_name = "NAMESPACE", default_value = "default")]
    install_namespace: String,
    /// How many replicas; one leads and the others stand by
    #[arg(long, default_value_t = 2)]
    replicas: u16,
    /// A Secret whose entry `key` seals the values that the journal would otherwise withhold
    #[arg(long, value_name = "NAME")]
    key_secret: Option<String>,
    /// Print only the RBAC that the operator needs in another cluster of this name
    #[arg(long, value_name = "NAME")]
    for_cluster: Option<String>,
    #[command(flatten)]
    portable: PortableFlags,
}

/// How the container starts the operator.
#[derive(Default)]
struct Invocation {
    args: Vec<String>,
    env: Vec<Value>,
}

impl ManifestFlags {
    /// Whatever was `given` that is also a flag of `run` goes into the workload.
    pub(super) fn run(&self, app: App, run: &Command, given: &ArgMatches) -> anyhow::Result<Conclusion> {
        let (config, version) = (app.config.as_ref().cloned().unwrap_or_default(), &app.version);
        let default_image = format!("{}:{}", app.name(), if version.is_empty() { "latest" } else { version });
        let cluster = self.for_cluster.as_deref().unwrap_or(LOCAL);
        let mut objects = app.rbac(&self.portable.options(true), &self.install_namespace, cluster)?;
        if cluster == LOCAL {
            let name = objects[0]["metadata"]["name"].as_str().unwrap_or_default().to_owned();
            let is_label =
                name.len() <= 52 && !name.contains('.') && name.starts_with(|c: char| c.is_ascii_lowercase());
            anyhow::ensure!(
                is_label,
                "{name:?} cannot name a StatefulSet; give a --lease-name of up to 52 letters, digits and '-'"
            );
            let invocation = Invocation::of(run, given, &serde_json::from_str(&config)?, &name);
            objects.extend(self.workload(&name, self.image.as_ref().unwrap_or(&default_image), invocation));
        }
        Output::documents(&objects)
    }

    fn workload(&self, name: &str, image: &str, Invocation { mut args, env }: Invocation) -> [Value; 2] {
        let (mut mounts, mut volumes) = (vec![json!({"name": "state", "mountPath": "/state"})], Vec::new());
        args.extend(["--state-dir=/state".into(), "--leader-elect".into(), format!("--metrics-bind-address=:{PORT}")]);
        if let Some(secret) = &self.key_secret {
            args.push("--key-file=/key/key".into());
            mounts.push(json!({"name": "key", "mountPath": "/key", "readOnly": true}));
            volumes.push(json!({"name": "key", "secret": {"secretName": secret}}));
        }
        let probe = |path: &str, failures: u32| json!({"httpGet": {"path": path, "port": "http"}, "failureThreshold": failures});
        let container = json!({
            "name": "operator",
            "image": image,
            "args": args,
            "env": env,
            "ports": [{"name": "http", "containerPort": PORT}],
            "volumeMounts": mounts,
            "startupProbe": probe("/healthz", 30),
            "livenessProbe": probe("/healthz", 6),
            "readinessProbe": probe("/readyz", 3),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "securityContext": {
                "allowPrivilegeEscalation": false, "readOnlyRootFilesystem": true, "capabilities": {"drop": ["ALL"]},
            },
        });
        let pod = json!({
            "serviceAccountName": name,
            "terminationGracePeriodSeconds": GRACE_SECONDS,
            "securityContext": {
                "runAsNonRoot": true, "runAsUser": USER, "fsGroup": USER, "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "containers": [container],
            "volumes": volumes,
        });
        // The snapshot lies beside the journal, which keeps three checkpoints whatever its limit.
        let storage = format!("{}Mi", self.portable.journal_size.saturating_add(1024));
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}});
        let labels = json!({"app.kubernetes.io/name": name});
        let metadata = json!({"name": name, "namespace": self.install_namespace, "labels": labels});
        let service = json!({
            "clusterIP": "None", "selector": labels, "ports": [{"name": "http", "port": PORT}],
            // A replica's metrics matter most while it is not ready.
            "publishNotReadyAddresses": true,
        });
        let set = json!({
            "serviceName": name,
            "replicas": self.replicas,
            "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
            "volumeClaimTemplates": [{"metadata": {"name": "state"}, "spec": claim}],
        });
        [
            json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": service}),
            json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": set}),
        ]
    }
}

impl Invocation {
    /// A value that `config` holds as sensitive is not printed, but read from a Secret named `secret`.
    fn of(run: &Command, given: &ArgMatches, config: &Value, secret: &str) -> Self {
        let mut invocation = Self { args: vec!["run".into()], ..Self::default() };
        let is_given =
            |id: &str| given.ids().any(|it| it == id) && given.value_source(id) == Some(ValueSource::CommandLine);
        for flag in run.get_arguments().filter(|flag| is_given(flag.get_id().as_str())) {
            let id = flag.get_id().as_str();
            let spelling =
                flag.get_long().map(|long| format!("--{long}")).or(flag.get_short().map(|short| format!("-{short}")));
            if !flag.get_action().takes_values() {
                invocation.args.extend(spelling);
                continue;
            }
            for value in given.get_raw(id).into_iter().flatten().map(|value| value.to_string_lossy()) {
                let value = if is_sensitive(config, id, &value) {
                    let source = json!({"secretKeyRef": {"name": secret, "key": flag.get_long().unwrap_or(id)}});
                    invocation.env.push(json!({"name": id.to_uppercase(), "valueFrom": source}));
                    format!("$({})", id.to_uppercase())
                } else {
                    // Kubernetes would expand it.
                    value.replace('$', "$$")
                };
                invocation.args.push(spelling.as_ref().map_or(value.clone(), |spelling| format!("{spelling}={value}")));
            }
        }
        invocation
    }
}

/// Whether a flag's field holds a sensitive value or, should serde have renamed the field, any holds this one.
fn is_sensitive(config: &Value, flag: &str, given: &str) -> bool {
    match config {
        Value::Object(fields) => fields.iter().any(|(name, value)| match name.as_str() {
            SENSITIVE => value.as_str() == Some(given),
            name => (name == flag && value.to_string().contains(SENSITIVE)) || is_sensitive(value, flag, given),
        }),
        Value::Array(values) => values.iter().any(|value| is_sensitive(value, flag, given)),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_sensitive_flag_is_read_from_a_secret() {
        let flags = ["token", "pin", "age"].map(|name| clap::Arg::new(name).long(name));
        let run = Command::new("run").args(flags);
        let given = run.clone().get_matches_from(["run", "--token=ab12c", "--pin=0x10", "--age=12"]);
        let config = json!({"Token": {SENSITIVE: "ab12c"}, "pin": {SENSITIVE: 16}, "age": 12});
        let Invocation { args, env } = Invocation::of(&run, &given, &config, "shop");
        assert_eq!(args, ["run", "--token=$(TOKEN)", "--pin=$(PIN)", "--age=12"]);
        assert_eq!(env[0], json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "shop", "key": "token"}}}));
    }
}
