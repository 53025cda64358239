use decklog_store::{Key, LOCAL};

/// Names an object: `"web"` in the run's own namespace, `("shop", "web")` in another, or a [`Key`].
///
/// The namespace is ignored for a cluster-scoped kind.
pub trait Locate {
    /// The key, for a run whose own is `home`.
    fn locate(&self, home: &Key) -> Key;
}

impl Locate for str {
    fn locate(&self, home: &Key) -> Key {
        Key::at(home.cluster(), home.namespace(), self)
    }
}

impl Locate for String {
    fn locate(&self, home: &Key) -> Key {
        self.as_str().locate(home)
    }
}

impl<A: AsRef<str>, B: AsRef<str>> Locate for (A, B) {
    fn locate(&self, home: &Key) -> Key {
        Key::at(home.cluster(), self.0.as_ref(), self.1.as_ref())
    }
}

/// A key that names no cluster is in the context's.
impl Locate for Key {
    fn locate(&self, home: &Key) -> Key {
        if self.cluster() == LOCAL { self.in_cluster(home.cluster()) } else { self.clone() }
    }
}

impl<T: Locate + ?Sized> Locate for &T {
    fn locate(&self, home: &Key) -> Key {
        (**self).locate(home)
    }
}
