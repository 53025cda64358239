//! Compiles the examples in the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "../README.md",
    context: "context.md",
    debugging: "debugging.md",
    porting: "porting.md",
    embedded_cluster: "embedded-cluster.md",
    production: "production.md",
    ensure: "styles/ensure.md",
    generating: "styles/generating.md",
    status: "styles/status.md",
    testing: "testing.md",
    allocate: "styles/allocate.md",
    reconcile: "styles/reconcile.md",
    events: "styles/events.md",
    predicates: "styles/predicates.md",
    related: "styles/related.md",
    handles: "styles/handles.md",
    clusters: "styles/clusters.md",
}
