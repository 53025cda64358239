//! Compiles the examples in the manual.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $path))]
        mod $name {}
    )*};
}

pages! {
    reconcile: "styles/reconcile.md",
}
