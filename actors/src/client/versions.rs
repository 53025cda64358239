//! A consistent list of nothing but identities and versions. A server encodes it three times as fast in protobuf.

use decklog_store::{
    Form, Key, Scope,
    object::{Parsed, ScanError},
};
use http::header::CONTENT_TYPE;
use prost::Message;

use super::{
    ApiError, Connection,
    list::{self, PageEnd},
};

const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";
const MAGIC: &[u8] = b"k8s\0";

/// One object of the list.
pub(crate) struct Stamp {
    pub(crate) key: Key,
    pub(crate) uid: String,
    pub(crate) version: String,
}

/// Calls `each` for every object in a scope, and gives the list's resourceVersion.
pub(crate) async fn versions(
    connection: &Connection,
    scope: &Scope,
    mut each: impl FnMut(Stamp),
) -> Result<String, ApiError> {
    let (scope, cluster) = (Scope { form: Form::Metadata, ..scope.clone() }, &connection.cluster);
    list::pages(connection, &scope, Some(PROTOBUF), async |response| {
        if !response.headers().get(CONTENT_TYPE).is_some_and(|found| found.as_bytes().starts_with(PROTOBUF.as_bytes()))
        {
            return list::read_json(connection, response.into_body(), |json| {
                let Ok(object) = Parsed::new(json) else { return };
                each(Stamp { key: object.key(cluster), uid: object.uid().into(), version: object.version().0.into() });
            })
            .await;
        }
        let (mut body, mut bytes) = (response.into_body(), Vec::new());
        while let Some(chunk) = connection.chunk(&mut body).await? {
            bytes.extend_from_slice(&chunk);
        }
        let envelope = bytes.strip_prefix(MAGIC).and_then(|bytes| Envelope::decode(bytes).ok());
        let List { metadata, items } = envelope.and_then(|envelope| envelope.list).ok_or(ScanError::Incomplete)?;
        for ObjectMeta { name, namespace, uid, version } in items.into_iter().map(|item| item.metadata) {
            each(Stamp { key: Key::at(cluster, &namespace, &name), uid, version });
        }
        Ok(PageEnd { version: metadata.version, token: metadata.token, bytes: bytes.len() })
    })
    .await
}

#[derive(Message)]
struct Envelope {
    #[prost(message, optional, tag = "2")]
    list: Option<List>,
}

#[derive(Message)]
struct List {
    #[prost(message, required, tag = "1")]
    metadata: ListMeta,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Item>,
}

#[derive(Message)]
struct ListMeta {
    #[prost(string, tag = "2")]
    version: String,
    #[prost(string, tag = "3")]
    token: String,
}

#[derive(Message)]
struct Item {
    #[prost(message, required, tag = "1")]
    metadata: ObjectMeta,
}

#[derive(Message)]
struct ObjectMeta {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "3")]
    namespace: String,
    #[prost(string, tag = "5")]
    uid: String,
    #[prost(string, tag = "6")]
    version: String,
}
