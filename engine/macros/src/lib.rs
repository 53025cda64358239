//! The usual derives, pointed at the crates that `decklog` re-exports. Use them through `decklog`.

use proc_macro::{Delimiter, Group, TokenStream, TokenTree};
use syn::{Data, DeriveInput, Fields};

const SERDE: &str = r#"
    #[derive(Clone, Debug, ::decklog::serde::Serialize, ::decklog::serde::Deserialize)]
    #[serde(crate = "::decklog::serde")]"#;

const SCHEMA: &str = r#"
    #[derive(::decklog::schemars::JsonSchema)]
    #[schemars(crate = "::decklog::schemars")]"#;

const CAMEL_CASE: &str = r#"#[serde(rename_all = "camelCase")]"#;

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

/// For a status, a part of a spec or an effect's value: `Clone`, `Debug`, serde and a schema.
///
/// Names are spelt as Kubernetes spells them. A field is in camelCase, and an enum's values keep their names, as
/// `Always` does. If a variant holds data and the enum has no `tag`, its variants stand for fields and are all in
/// camelCase. A `rename_all` of your own wins.
#[proc_macro_attribute]
pub fn data(_: TokenStream, item: TokenStream) -> TokenStream {
    // The derives report an item that does not parse.
    let is_renamed = syn::parse(item.clone()).is_ok_and(|item| needs_camel_case(&item));
    [tokens(SERDE), tokens(SCHEMA), tokens(if is_renamed { CAMEL_CASE } else { "" }), item].into_iter().collect()
}

fn needs_camel_case(item: &DeriveInput) -> bool {
    let has_option = |name: &str| {
        let lists = item.attrs.iter().filter(|it| it.path().is_ident("serde")).flat_map(|it| it.meta.require_list());
        let mut words = lists.flat_map(|list| TokenStream::from(list.tokens.clone()));
        words.any(|word| matches!(word, TokenTree::Ident(word) if word.to_string() == name))
    };
    let names_fields = match &item.data {
        Data::Enum(data) => !has_option("tag") && data.variants.iter().any(|it| !matches!(it.fields, Fields::Unit)),
        Data::Struct(_) | Data::Union(_) => true,
    };
    names_fields && !has_option("rename_all")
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
