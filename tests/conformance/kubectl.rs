//! Real kubectl against a served cluster.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use decklog_cluster::Cluster;
use decklog_tests::Server;
use regex::Regex;
use tempfile::TempDir;

/// Each line is run against both servers, and must print the same and end the same way. `!` marks those that fail.
const SESSION: &str = r#"
create namespace kubectl
apply -f first.yaml
apply -f first.yaml
wait --for=condition=Established crd/gadgets.kubectl.test
apply -f gadget.yaml
get gadgets
get deploy,cm -o wide
apply -f second.yaml
get deploy web -o jsonpath={.spec}
apply --server-side -f gadget.yaml
! apply -f unknown-field.yaml
apply -f list.yaml
patch deploy web -p {"spec":{"replicas":3}}
patch deploy web -p {"spec":{"replicas":3}}
patch gadget one --type merge -p {"spec":{"size":5}}
patch gadget one --type json -p [{"op":"replace","path":"/spec/size","value":6}]
patch gadget one --subresource status --type merge -p {"status":{"phase":"Up"}}
get gd one
label cm settings tier=front
get cm -l tier=front --show-labels
get cm --chunk-size 1 -o name
create configmap literal --from-literal=a=b
create secret generic password --from-literal=a=b
create serviceaccount robot
get cm/literal secret/password sa/robot -o jsonpath={.items[*].data}{.items[*].type}
! get cm absent
get all
describe cm settings
delete -f gadget.yaml
delete deploy web --dry-run=server
delete deploy web
delete cm --all
get deploy,cm,gadgets"#;

const FIRST: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.kubectl.test}
spec:
  group: kubectl.test
  scope: Namespaced
  names: {kind: Gadget, plural: gadgets, shortNames: [gd]}
  versions:
  - name: v1
    served: true
    storage: true
    subresources: {status: {}}
    additionalPrinterColumns:
    - {name: Size, type: integer, jsonPath: .spec.size}
    - {name: Phase, type: string, jsonPath: .status.phase}
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {a: b}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      containers:
      - {name: web, image: 'web:1', env: [{name: A, value: a}, {name: B, value: b}]}
";

struct Served {
    cluster: Cluster,
    server: decklog_cluster::Server,
    dir: TempDir,
}

impl Served {
    async fn start() -> Self {
        let (cluster, dir) = (Cluster::default(), TempDir::new().unwrap());
        let server = cluster.serve(0).await.unwrap();
        let second = FIRST.replace("web:1", "web:2").replace("{name: A, value: a}", "{name: C, value: c}");
        for (name, text) in [
            ("kubeconfig", server.kubeconfig()),
            ("first.yaml", FIRST),
            ("second.yaml", &second),
            ("gadget.yaml", "apiVersion: kubectl.test/v1\nkind: Gadget\nmetadata: {name: one}\nspec: {size: 1}"),
            ("unknown-field.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: odd}\ndatum: {}"),
            (
                "list.yaml",
                "apiVersion: v1\nkind: List\nitems: [{apiVersion: v1, kind: ConfigMap, metadata: {name: item}}]",
            ),
        ] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        Self { cluster, server, dir }
    }

    /// `real` knows where kubectl is.
    fn kubectl(&self, real: &Server) -> Command {
        let mut command = real.kubectl_command();
        command.env("KUBECONFIG", self.dir.path().join("kubeconfig")).env("KUBECACHEDIR", self.dir.path());
        command
    }

    /// Whether kubectl succeeded, and what it printed, without ages.
    fn run(&self, mut kubectl: Command, args: &str) -> (bool, String) {
        let output = kubectl.current_dir(&self.dir).args(["-n", "kubectl"]).args(args.split(' ')).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        (
            output.status.success(),
            Regex::new(r"\b(\d+m)?\d+[sm]\b *").unwrap().replace_all(&text, "<age> ").into_owned(),
        )
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn kubectl_prints_the_same_for_both_servers() {
    let Some(real) = Server::shared().await else { return };
    let served = Served::start().await;
    for line in SESSION.trim().lines() {
        let args = line.trim_start_matches("! ");
        let (theirs, ours) = (served.run(real.kubectl_command(), args), served.run(served.kubectl(real), args));
        assert_eq!(theirs.0, args == line, "kubectl {args}: {}", theirs.1);
        assert_eq!(ours, theirs, "kubectl {args}");
    }
    assert_eq!(served.cluster.objects_of("v1", "Secret").len(), 1);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn kubectl_watches() {
    let Some(real) = Server::shared().await else { return };
    let served = Served::start().await;
    let run = |args| assert!(served.run(served.kubectl(real), args).0, "kubectl {args}");
    run("create namespace kubectl");
    run("create configmap a");
    let args = "get cm -n kubectl -w --output-watch-events --no-headers --request-timeout=60s".split(' ');
    let mut watch = served.kubectl(real).args(args).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next = || lines.next().map(|line| line.unwrap().split_whitespace().take(3).collect::<Vec<_>>().join(" "));
    assert_eq!(next().unwrap(), "ADDED a 0");
    run(r#"patch cm a -p {"data":{"k":"v"}}"#);
    assert_eq!(next().unwrap(), "MODIFIED a 1");
    run("delete cm a");
    assert_eq!(next().unwrap(), "DELETED a 1");
    served.cluster.close_watches();
    assert_eq!(next(), None);
    assert!(watch.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn each_served_cluster_wants_its_own_token() {
    let Some(real) = Server::shared().await else { return };
    let (served, other) = (Served::start().await, Served::start().await);
    assert!(served.server.address().ip().is_loopback());
    let others_token = other.server.kubeconfig().rsplit('\'').nth(1).unwrap();
    let (succeeded, text) = served.run(served.kubectl(real), &format!("get --raw /version --token={others_token}"));
    assert!(!succeeded && text.contains("Unauthorized"), "{text}");
    assert!(other.run(other.kubectl(real), &format!("get --raw /version --token={others_token}")).0);
}
