//! A kubeconfig that someone else wrote. Whoever can write a Secret must not gain the operator's files or a shell.

use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

/// kube's own errors can quote the text, credentials and all, so none is passed on.
pub(super) async fn load(text: &[u8]) -> Result<kube::Config, String> {
    let parsed = str::from_utf8(text).ok().and_then(|text| Kubeconfig::from_yaml(text).ok());
    let mut kubeconfig = parsed.ok_or("is not a kubeconfig's YAML or JSON in UTF-8")?;
    if let Some(field) = forbidden_field(&kubeconfig) {
        return Err(format!("sets `{field}`; it may not run commands, use auth providers or name local files"));
    }
    if let ([only], None | Some("")) = (&kubeconfig.contexts[..], kubeconfig.current_context.as_deref()) {
        kubeconfig.current_context = Some(only.name.clone());
    }
    let loaded = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await;
    loaded.map_err(|error| {
        String::from(match error {
            KubeconfigError::CurrentContextNotSet => "sets no `current-context`",
            KubeconfigError::LoadContext(_) => "lacks the context that `current-context` names",
            KubeconfigError::LoadClusterOfContext(_) => "lacks the cluster that its context names",
            KubeconfigError::MissingClusterUrl | KubeconfigError::ParseClusterUrl(_) => "has no valid `server`",
            KubeconfigError::ParseProxyUrl(_) => "has an invalid `proxy-url`",
            _ => "has a certificate or a key that cannot be read",
        })
    })
}

fn forbidden_field(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let clusters = kubeconfig.clusters.iter().flat_map(|named| &named.cluster);
    let of_clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    let of_users = kubeconfig.auth_infos.iter().flat_map(|named| &named.auth_info).flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    of_clusters.chain(of_users).find_map(|(field, is_set)| is_set.then_some(field))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "contexts:\n- {{name: c, context: {{cluster: c, user: u}}}}\n\
             clusters:\n- {{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}\n\
             users:\n- {{name: u, user: {{token: hush, {user}}}}}\n"
        )
    }

    #[tokio::test]
    async fn commands_providers_and_files_are_refused_by_field() {
        for (cluster, user, field) in [
            ("certificate-authority: hush", "", "certificate-authority"),
            ("", "exec: {command: hush}", "exec"),
            ("", "auth-provider: {name: hush}", "auth-provider"),
            ("", "tokenFile: hush", "tokenFile"),
            ("", "client-certificate: hush", "client-certificate"),
            ("", "client-key: hush", "client-key"),
        ] {
            let problem = load(kubeconfig(cluster, user).as_bytes()).await.unwrap_err();
            assert!(problem.starts_with(&format!("sets `{field}`")) && !problem.contains("hush"), "{problem}");
        }
    }

    #[tokio::test]
    async fn a_broken_one_is_not_quoted() {
        let whole = kubeconfig("", "");
        for (text, cause) in [
            ("users: hush".into(), "not a kubeconfig"),
            (format!("{whole}current-context: hush"), "lacks the context"),
            (whole.replace("https://", "hush hush"), "`server`"),
            (kubeconfig("certificate-authority-data: hush!", ""), "certificate"),
        ] {
            let problem = load(text.as_bytes()).await.unwrap_err();
            assert!(problem.contains(cause) && !problem.contains("hush"), "{problem}");
        }
    }

    #[tokio::test]
    async fn one_saved_on_windows_loads_with_its_only_context() {
        let text = format!("\u{feff}{}", kubeconfig("", "").replace('\n', "\r\n"));
        assert_eq!(load(text.as_bytes()).await.unwrap().cluster_url, "https://127.0.0.1:1/");
    }
}
