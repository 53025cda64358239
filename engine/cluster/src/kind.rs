//! One served version of a resource, and the ways in which it differs from others.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use crate::{
    builtin,
    custom::Custom,
    failure::qualified,
    json::{Json, Path},
    object::Object,
    schema::{Format, Schema},
};

/// The built-in kinds are read from `builtin/kinds.yaml`, which explains the fields that it sets.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub(crate) struct Kind {
    pub(crate) group: String,
    pub(crate) version: String,
    pub(crate) kind: String,
    pub(crate) list_kind: String,
    pub(crate) plural: String,
    pub(crate) singular: String,
    pub(crate) short_names: Vec<String>,
    pub(crate) categories: Vec<String>,
    pub(crate) cluster_scoped: bool,
    pub(crate) names: Format,
    pub(crate) status: bool,
    pub(crate) generation: bool,
    pub(crate) create_on_update: bool,
    pub(crate) needs_version: bool,
    pub(crate) returns_deleted: bool,
    pub(crate) immutable: Vec<String>,
    pub(crate) only_mutable: Vec<String>,
    pub(crate) pod_template: Option<String>,
    pub(crate) selectable: Vec<String>,
    pub(crate) columns: Vec<String>,
    pub(crate) refused: Vec<String>,
    /// The resource that holds the objects. All versions share it, as do the two Event kinds.
    pub(crate) storage: String,
    #[serde(skip)]
    pub(crate) api_version: String,
    /// The plural with its group, such as `deployments.apps`.
    #[serde(skip)]
    pub(crate) resource: String,
    #[serde(skip)]
    pub(crate) schema: Arc<Schema>,
    /// The object before anyone has set a field.
    #[serde(skip)]
    pub(crate) blank: Value,
    #[serde(skip)]
    pub(crate) custom: Option<Custom>,
}

impl Kind {
    /// Fills in the fields that follow from the others.
    pub(crate) fn finish(mut self, schema: Arc<Schema>) -> Arc<Self> {
        self.api_version = format!("{}/{}", self.group, self.version).trim_start_matches('/').to_owned();
        self.resource = qualified(&self.plural, &self.group);
        if self.storage.is_empty() {
            self.storage = self.resource.clone();
        }
        self.blank = serde_json::json!({"metadata": {}});
        schema.decode(&mut self.blank, Path::Root, &mut Default::default()).expect("a blank object fits any schema");
        self.schema = schema;
        Arc::new(self)
    }

    pub(crate) fn is_served(&self) -> bool {
        self.custom.as_ref().is_none_or(|custom| custom.version["served"] == true)
    }

    /// Whether objects are stored in this version.
    pub(crate) fn is_storage(&self) -> bool {
        self.custom.as_ref().map_or(self.storage == self.resource, |custom| custom.stored_as == self.api_version)
    }

    /// The group that validation errors name, which is that of the storage.
    pub(crate) fn home_group(&self) -> &str {
        self.storage.split_once('.').map_or("", |(_, group)| group)
    }

    /// Tells apart the definitions that a resource has had.
    pub(crate) fn edition(&self) -> Option<u64> {
        self.custom.as_ref().map(|custom| custom.edition)
    }

    /// The blank fields in a custom object's metadata. The real server stores them as they were applied and drops them
    /// on reading, so a later write that seems to change nothing can still make a new version.
    pub(crate) fn blanks(&self, value: &Value) -> impl Iterator<Item = &'static str> {
        let fields = ["labels", "annotations", "finalizers", "ownerReferences"].into_iter();
        fields.filter(|field| self.custom.is_some() && value["metadata"].get(field).is_some_and(Json::is_blank))
    }

    /// The stored form of a value of this kind.
    pub(crate) fn to_storage(&self, mut value: Value) -> Value {
        match &self.custom {
            _ if self.is_storage() => {}
            Some(custom) => convert(&mut value, &custom.stored_as, &custom.stored_schema),
            None => builtin::convert_event(&mut value),
        }
        value
    }

    /// A stored object as this kind serves it: in this version, with the defaults of today's definition.
    pub(crate) fn view(&self, stored: &Arc<Object>) -> Arc<Object> {
        if self.is_storage() && stored.edition == self.edition() && self.blanks(&stored.value).next().is_none() {
            return stored.clone();
        }
        let mut value = stored.value.clone();
        match &self.custom {
            Some(custom) => {
                custom.stored_schema.fill(&mut value);
                convert(&mut value, &self.api_version, &self.schema);
            }
            None => builtin::convert_event(&mut value),
        }
        Object::new(value, stored.managers.clone(), self.edition())
    }
}

/// Conversion by the `None` strategy changes the apiVersion and drops what the other version does not know.
fn convert(value: &mut Value, api_version: &str, schema: &Schema) {
    value["apiVersion"] = api_version.into();
    // Only embedded metadata can fail to decode, and it is left as it was.
    _ = schema.decode(value, Path::Root, &mut Default::default());
}
