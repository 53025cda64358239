//! `manifests`, and the volume that its workload gets.

use std::{
    fs::{self, Permissions},
    os::unix::{
        fs::{MetadataExt, PermissionsExt},
        process::CommandExt,
    },
};

use decklog::{Access, Clusters, LOCAL, Options, kind_of};
use k8s_openapi::api::{apps::v1::StatefulSet, core::v1::Secret};

use crate::{
    support::*,
    websites::{Website, converged, site},
};

/// Each rule as `namespace resource verbs`.
fn grants(objects: &[Value]) -> Vec<String> {
    let words = |list: &Value| Vec::from_iter(list.as_array().into_iter().flatten().flat_map(Value::as_str)).join(",");
    let rules = objects.iter().flat_map(|role| {
        role["rules"].as_array().into_iter().flatten().map(move |rule| {
            let place = role["metadata"]["namespace"].as_str().unwrap_or("*");
            let rule = [&rule["resources"], &rule["resourceNames"], &rule["verbs"]].map(words).join(" ");
            format!("{place} {}", rule.replace("  ", " "))
        })
    });
    rules.collect()
}

#[test]
fn each_kind_is_granted_only_as_far_as_it_is_declared() {
    let build = || {
        let far = Watch::<Secret>::new().clusters(Clusters::Joined).namespace("far");
        let controller = Controller::new("c").own_access(Access::Update).reads::<ConfigMap>().watch(far);
        app(controller
            .access(kind_of::<Secret>(), Access::Delete)
            .reconcile(async |_: Arc<Widget>, _| Ok(Action::done())))
    };
    let granted = |cluster| grants(&build().rbac(&Options::new().namespace("shop"), "home", cluster).unwrap());
    let local = [
        "* namespaces kube-system get",
        "shop configmaps get,list,watch",
        "shop events create,patch",
        "shop widgets get,list,patch,update,watch",
        "shop widgets/status patch,update",
    ];
    assert_eq!(granted(LOCAL), local);
    let far = [
        "far secrets delete,get,list,patch,update,watch",
        "far secrets/status patch,update",
        "far events create,patch",
    ];
    assert_eq!(granted("east")[1..], far);
}

#[tokio::test]
async fn a_context_refuses_what_rbac_would() {
    let Some(scene) = Scene::new().await else { return };
    let engine = scene.start(app(observer(&Seen::new()).own_access(Access::Update))).await;
    let refused = engine.context().create(&config_map("a", "1")).await.unwrap_err().to_string();
    assert!(refused.ends_with("add `.writes::<ConfigMap>()` to the controller"), "{refused}");
}

#[tokio::test]
async fn the_printed_workload_is_accepted_and_its_arguments_run_under_its_account() {
    let Some(scene) = Scene::new().await else { return };
    Operator::install_crds(scene.server).await;
    let place = &*scene.namespace;
    let flags = [
        "-n",
        place,
        "--install-namespace",
        place,
        "--lease-namespace",
        place,
        "--zone",
        "example.com",
        "--zone",
        "$(HOME)",
    ];
    let manifests = operator(&[&["manifests"], &flags[..]].concat()).exits(0).stdout;
    let kubeconfig = scene.server.install(&manifests).await;
    let pod = scene.list::<StatefulSet>().await.remove(0).spec.template.spec.unwrap();
    let args = pod.containers[0].args.clone().unwrap();
    assert_eq!(args[..4], ["run", "--zone=example.com", "--zone=$$(HOME)", &format!("--namespace={place}")]);

    let local = |arg: &String| arg.replace("/state", scene.state.path()).replace(":8080", "127.0.0.1:0");
    let running = Operator::of(command(&[]).args(args.iter().map(local)).arg("--kubeconfig").arg(&kubeconfig));
    scene.apply::<Website>("shop", site(2)).await;
    converged(&scene).await;
    let log = running.log.clone();
    running.stop().await;
    assert!(
        log.text().contains("became the leader")
            && !log.text().contains("forbidden")
            && !log.text().contains("kube-system")
    );

    for question in [
        &["list", "secrets", "-n", place],
        &["list", "deployments", "-n", "default"],
        &["delete", "leases", "-n", place],
    ] {
        let mut kubectl = scene.server.kubectl_command();
        assert_eq!(
            finish(kubectl.env("KUBECONFIG", &kubeconfig).args(["auth", "can-i"]).args(question)).stdout.trim(),
            "no"
        );
    }
}

#[tokio::test]
async fn a_volume_root_with_lost_and_found_and_another_owner_holds_the_state() {
    const NOBODY: u32 = 65534;
    let Some(scene) = Scene::new().await else { return };
    let (root, open) = (std::path::Path::new(scene.state.path()), |path: &_, mode| {
        fs::set_permissions(path, Permissions::from_mode(mode))
    });
    fs::create_dir_all(root.join("lost+found")).unwrap();
    let (program, kubeconfig) = (root.with_file_name("operator"), root.with_file_name("kubeconfig"));
    fs::copy(env!("CARGO_BIN_EXE_test-operator"), &program)
        .and(fs::copy(scene.proxy.kubeconfig(), &kubeconfig))
        .unwrap();
    for (path, mode) in
        [(root, 0o777), (root.parent().unwrap(), 0o755), (&kubeconfig, 0o644), (&root.join("lost+found"), 0o700)]
    {
        open(path, mode).unwrap();
    }
    let mut record = std::process::Command::new(program);
    record
        .env_clear()
        .args(["record", "cm", "-n", &scene.namespace, "--state-dir", scene.state.path(), "--kubeconfig"])
        .arg(kubeconfig);
    // Only root can run a process as someone else.
    if root.metadata().unwrap().uid() == 0 {
        record.uid(NOBODY).gid(NOBODY);
    }
    scene.put("a", "1").await;
    for _ in 0..2 {
        let recorder = Operator::of(&mut record);
        recorder.log.line("caches synced").await;
        recorder.stop().await;
    }
    operator(&["journal", "get", scene.state.path(), "cm/a"]).exits(0);
    let mode = |name| root.join(name).metadata().unwrap().mode() & 0o777;
    assert_eq!(["", "journal", "snapshot", "lock"].map(mode), [0o777, 0o700, 0o700, 0o600]);
}
