//! `journal import`.

use std::process::Stdio;

use super::*;

fn map(name: &str, version: u32, text: &str) -> Value {
    let metadata = json!({"name": name, "namespace": "shop", "uid": name, "resourceVersion": version.to_string()});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"value": text}})
}

fn events() -> [Value; 4] {
    [
        ("ADDED", map("a", 1, "é\nx")),
        ("ADDED", map("b", 2, "b")),
        ("MODIFIED", map("a", 3, "日本")),
        ("DELETED", map("b", 4, "b")),
    ]
    .map(|(kind, object)| json!({"type": kind, "object": object}))
}

fn yaml(documents: &[Value]) -> String {
    documents.iter().map(|document| serde_saphyr::to_string(document).unwrap()).collect::<Vec<_>>().join("---\n")
}

fn import(contents: impl AsRef<[u8]>) -> (Finished, StateDir) {
    let state = StateDir::new();
    (operator(&["journal", "import", &state.beside("input", contents), "--state-dir", state.path()]), state)
}

/// The whole log, and whether there was a note.
fn history(contents: impl AsRef<[u8]>) -> (Vec<Value>, bool) {
    let (finished, state) = import(contents);
    let has_note = finished.exits(0).stdout.contains("is cut off");
    (json_of("log", &state, &[]), has_note)
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{}", text.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn files_as_people_save_them_give_the_same_history() {
    let raw: String = events().iter().map(|event| format!("{event}\n")).collect();
    let indented: String = events().iter().map(|event| format!("{event:#}\n")).collect();
    let (clean, _) = history(&raw);
    let changes = clean.iter().filter(|line| line["object"].is_object());
    assert_eq!(
        column(changes, "text"),
        ["ConfigMap shop/a at 1", "ConfigMap shop/b at 2", "ConfigMap shop/a at 3", "ConfigMap shop/b"]
    );

    let padded = format!("# a comment\n---\n---\n\n{}\n---\n# nothing\n...\n", yaml(&events()));
    let commented = format!("# a comment\n\n{indented}");
    for text in [raw.replace('\n', "\n\n"), indented.clone(), commented, yaml(&events()), padded] {
        let saved = [
            text.clone().into_bytes(),
            text.replace('\n', "\r\n").into(),
            text.replace('\n', "\r").into(),
            format!("\u{feff}{text}").into(),
            utf16(&text),
            text.trim_end().into(),
        ];
        saved.iter().for_each(|saved| assert_eq!(history(saved), (clean.clone(), false), "{text}"));
    }

    let more = json!({"type": "ADDED", "object": map("c", 5, "日本")});
    let in_a_character = |text: &str| text.rfind('本').unwrap() + 1;
    for whole in [
        format!("{raw}{more}\n"),
        format!("{indented}{more:#}\n"),
        yaml(&[&events()[..], std::slice::from_ref(&more)].concat()),
    ] {
        let encoded = utf16(&whole);
        for cut in [
            &whole.as_bytes()[..in_a_character(&whole)],
            &whole.as_bytes()[..whole.len() - 5],
            &encoded[..encoded.len() - 31],
        ] {
            assert_eq!(history(cut), (clean.clone(), true), "{}", String::from_utf8_lossy(cut));
        }
    }
}

#[test]
fn lists_and_manifests_are_creations_and_secrets_are_withheld() {
    let list = json!({"apiVersion": "v1", "kind": "NodeList", "items": [{"metadata": {"name": "n"}}]});
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"key": "hunter2"}});
    let (log, _) = history(yaml(&[list, json!({"apiVersion": "v1", "kind": "List", "items": [secret]})]));
    let objects: Vec<_> = log.iter().filter(|line| line["record"] == "changed").collect();
    assert_eq!(
        (column(objects.clone(), "kind"), column(objects, "namespace")),
        (vec!["Node".into(), "Secret".into()], vec![String::new(), "default".into()])
    );
    assert!(!json!(log).to_string().contains("hunter2"));
}

#[test]
fn anything_else_is_refused_with_its_line_and_leaves_nothing() {
    let good = events()[0].to_string();
    let cases: [(Vec<u8>, &str); 6] = [
        (format!("{good}\n\nerror: the server is down\n{good}\n").into(), "line 3: this is not valid JSON"),
        (
            format!("{good}\n{{\"kind\": \"Pod\", \"apiVersion\": \"v1\"}}\n").into(),
            "line 2: this is no Kubernetes object: it has no metadata.name",
        ),
        (
            format!(
                "{}---\nkind: Pod\n  name: [\nspec: 1\n",
                yaml(&[json!({"apiVersion": "v1", "kind": "List", "items": []})])
            )
            .into(),
            "line 6: this is not valid YAML",
        ),
        ("\nNAME   READY\nweb    1/1\n".into(), "line 2: this is no Kubernetes object"),
        ([good.as_bytes(), b"\n{\"a\": \"caf\xe9\"}\n"].concat(), "line 2: the text is neither UTF-8"),
        (Vec::new(), "it has no whole object"),
    ];
    for (contents, expected) in cases {
        let (finished, state) = import(contents);
        let error = finished.exits(2).stderr;
        assert!(error.contains(expected) && error.lines().count() == 1, "{error}");
        assert_eq!(std::path::Path::new(state.path()).parent().unwrap().read_dir().unwrap().count(), 1);
    }
}

#[tokio::test]
async fn kubectls_own_output_is_imported() {
    let Some(scene) = Scene::new().await else { return };
    scene.put("a", "1").await;
    let watch = |format: &str| {
        let file = scene.state.beside(format, "");
        let mut kubectl = scene.server.kubectl_command();
        kubectl.args(["get", "cm", "-n", &scene.namespace, "--watch", "--output-watch-events", "-o", format]);
        (kubectl.stdout(std::fs::File::create(&file).unwrap()).stderr(Stdio::null()).spawn().unwrap(), file)
    };
    let watches = ["json", "yaml"].map(watch);
    let all_have = |text: &str| watches.iter().all(|(_, file)| std::fs::read_to_string(file).unwrap().contains(text));
    until("kubectl is watching", || all_have("ADDED")).await;
    scene.put("a", "2").await;
    scene.delete::<ConfigMap>("a").await;
    until("kubectl has seen the deletion", || all_have("DELETED")).await;
    for (mut kubectl, file) in watches {
        kubectl.kill().and_then(|()| kubectl.wait()).unwrap();
        let (log, _) = history(std::fs::read(file).unwrap());
        let changes = log
            .iter()
            .filter(|line| line["name"] == "a")
            .map(|line| format!("{} {}", line["record"], line["object"]["data"]["value"]));
        assert_eq!(changes.collect::<Vec<_>>(), [r#""changed" "1""#, r#""changed" "2""#, r#""removed" "2""#]);
    }
}

#[test]
fn yaml_is_read_as_kubernetes_reads_it_at_any_size() {
    let head = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec:\n  mode: 0644\n  many:\n";
    let (log, _) = history(format!("{head}{}", "  - 1\n".repeat(260_000)));
    let spec = &log.iter().find(|line| line["record"] == "changed").unwrap()["object"]["spec"];
    assert_eq!((&spec["mode"], rows(&spec["many"]).len()), (&json!(420), 260_000));
}

#[test]
fn an_import_has_an_order_and_no_times() {
    let restored =
        [(5, "one"), (9, "seven"), (6, "three")].map(|(version, text)| format!("{}\n", map("a", version, text)));
    let (_, state) = import(restored.concat());
    assert!(journal("get", &state, &["cm/a", "--at", "10m"]).stderr.contains("an import has no times"));
    assert!(journal("why", &state, &["cm/a", "--field", "data.value"]).exits(0).stdout.contains("three"));
}
