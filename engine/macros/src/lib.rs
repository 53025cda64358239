//! The usual derives, pointed at the crates that `decklog` re-exports. Use them through `decklog`.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};

const SERDE: &str = r#"
    #[derive(Clone, Debug, ::decklog::serde::Serialize, ::decklog::serde::Deserialize)]
    #[serde(crate = "::decklog::serde")]"#;

const SCHEMA: &str = r#"
    #[derive(::decklog::schemars::JsonSchema)]
    #[schemars(crate = "::decklog::schemars")]
    #[serde(rename_all = "camelCase")]"#;

const RESOURCE: &str = r#"
    #[derive(::decklog::kube::CustomResource)]
    #[kube(crates(
        kube_core = "::decklog::kube::core",
        k8s_openapi = "::decklog::k8s_openapi",
        schemars = "::decklog::schemars",
        serde = "::decklog::serde",
        serde_json = "::decklog::serde_json",
    ))]"#;

/// Makes a struct the spec of a custom resource. It takes the arguments of kube's `#[kube(…)]`, and adds all that
/// [`macro@data`] does.
#[proc_macro_attribute]
pub fn resource(arguments: TokenStream, item: TokenStream) -> TokenStream {
    let kube = [tokens("kube"), group(Delimiter::Parenthesis, arguments)].into_iter().collect();
    [tokens(RESOURCE), tokens("#"), group(Delimiter::Bracket, kube), data(TokenStream::new(), item)]
        .into_iter()
        .collect()
}

/// For a status, a part of a spec or an effect's value: `Clone`, `Debug`, serde with camelCase names, and a schema.
#[proc_macro_attribute]
pub fn data(_: TokenStream, item: TokenStream) -> TokenStream {
    [tokens(SERDE), tokens(SCHEMA), item].into_iter().collect()
}

/// For an app's configuration, whose fields become flags: `Clone`, `Debug`, serde and clap's `Args`.
#[proc_macro_attribute]
pub fn config(_: TokenStream, item: TokenStream) -> TokenStream {
    // clap's derive wants its crate in scope. Only a glob may be imported twice.
    let args =
        tokens("#[allow(unused_imports)] use ::decklog::cli::derive::*; #[derive(::decklog::cli::derive::clap::Args)]");
    [args, tokens(SERDE), item].into_iter().collect()
}

fn tokens(text: &str) -> TokenStream {
    text.parse().expect("the text is Rust")
}

fn group(delimiter: Delimiter, inner: TokenStream) -> TokenStream {
    TokenTree::Group(Group::new(delimiter, inner)).into()
}
