//! One child: what it should be, whether the object of its name is ours to change, and the change.

use std::collections::BTreeSet;

use decklog_store::{Key, PatchKind, Verb, diff};
use k8s_openapi::ByteString;
use kube::core::DynamicObject;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{
    ChildAction, ChildChange, Children, OWNER_LABEL,
    mark::{MARK, Mark, SetId},
    prune,
};
use crate::{
    Context, EventType, Result,
    write::{
        json,
        ownership::can_refer,
        untyped::{ATTEMPTS, Target, is_invalid, is_terminating},
    },
};

const APPLY: Verb = Verb::Patch(PatchKind::Apply);
/// No object has this version. An apply that carries it makes the object, or fails if there is one.
const UNUSED_VERSION: &str = "1";

pub(super) struct Child {
    pub(super) target: Target,
    pub(super) mark: Mark,
    wanted: Value,
    /// The run's context, in the owner's cluster.
    home: Context,
}

impl Child {
    /// The children of a set, or the first reason why it is not allowed.
    pub(super) fn all(cx: &Context, set: &Children, id: &SetId) -> Result<Vec<Self>> {
        let (mut children, mut names) = (Vec::new(), BTreeSet::new());
        for (cluster, object) in &set.objects {
            let object = object.as_ref().map_err(|error| format!("cannot encode a child: {error}"))?;
            let target = locate(cx, set, cluster.as_deref().unwrap_or(cx.key().cluster()), object)?;
            if !names.insert(prune::name(&target)) {
                return Err(format!("the child {} {} is in the set twice", target.kind, target.key).into());
            }
            children.push(Self::new(cx, set, id, target, object)?);
        }
        Ok(children)
    }

    fn new(cx: &Context, set: &Children, id: &SetId, target: Target, object: &Value) -> Result<Self> {
        let (owner, Target { kind, key, .. }) = (cx.owner()?.1, &target);
        cx.check_apply(kind, key, object["metadata"]["uid"].is_string())?;
        let mut wanted = target.encode(object)?;
        wanted["status"] = Value::Null;
        if (kind.api_version(), kind.name()) == ("v1", "Secret") {
            fold_string_data(&mut wanted);
        }

        let is_referenced = !set.omits_owner_references && can_refer(key, owner.key());
        let metadata = &mut wanted["metadata"];
        let given = metadata["ownerReferences"].as_array().into_iter().flatten();
        let mut references: Vec<_> = given.filter(|reference| reference["uid"] != owner.uid()).cloned().collect();
        references.extend(cx.owner_reference().filter(|_| is_referenced).map(|reference| json!(reference)));
        metadata["ownerReferences"] = json!((!references.is_empty()).then_some(references));
        metadata["namespace"] = json!(kind.is_namespaced().then(|| key.namespace()));
        metadata["labels"][OWNER_LABEL] = owner.uid().into();
        // A child may have been given its owner's annotations, or be a copy of another child.
        if let Some(annotations) = metadata.get_mut("annotations").and_then(Value::as_object_mut) {
            annotations.retain(|name, _| name != MARK && !name.starts_with(&super::record::name_for("")));
        }
        let mut wanted = json::without_nulls(wanted);

        // Of a Secret this covers the keys alone, which is enough to notice that one is no longer produced.
        let mut digested = target.withheld(&wanted);
        digested.sort_all_objects();
        let digest = hex::encode(&Sha256::digest(digested.to_string())[..12]);
        let finalized = !is_referenced && set.prunes(kind);
        let mark = Mark { set: id.clone(), child: Mark::child(kind, key), digest, finalized };
        wanted["metadata"]["annotations"][MARK] = serde_json::to_string(&mark)?.into();
        Ok(Self { target, mark, wanted, home: cx.cluster(owner.key().cluster()) })
    }

    pub(super) async fn apply(&self, set: &Children) -> Result<Option<ChildChange>> {
        let mut live = self.target.cached()?;
        if live.is_some() && self.target.is_trimmed() {
            live = self.target.fetch().await?;
        }
        for _ in 1..ATTEMPTS {
            match self.apply_over(live.as_ref(), set).await {
                Err(error) if error.is_conflict() => live = self.target.fetch().await?,
                other => return other,
            }
        }
        self.apply_over(live.as_ref(), set).await
    }

    /// Every write here fails with a conflict unless `live` is what the server has.
    async fn apply_over(&self, live: Option<&Value>, set: &Children) -> Result<Option<ChildChange>> {
        let Target { cx, kind, key } = &self.target;
        let Some(live) = live else { return self.create(ChildAction::Create).await };
        if is_terminating(live) {
            return Err(
                format!("the child {kind} {key} is being deleted, and will be made again once it is gone").into()
            );
        }
        let mark = Mark::of(live, kind, key);
        let action = self.claim(live, mark.as_ref(), set)?;
        if action == ChildAction::Replace {
            return self.replace(live).await;
        }
        let is_as_produced = action == ChildAction::Update && mark.as_ref() == Some(&self.mark);
        let is_skipped = set.skips_unchanged && !kind.is_sensitive();
        if is_as_produced && (is_skipped || !self.target.differs(live, &self.wanted, json::covers)) {
            return Ok(None);
        }

        let mut body = self.wanted.clone();
        for guard in ["uid", "resourceVersion"] {
            body["metadata"][guard] = live["metadata"][guard].clone();
        }
        // It may differ only in how the server spells a value, or in what a webhook made of it.
        let is_same = |a: &Value, b: &Value| json::content(a) == json::content(b);
        let written = match is_as_produced.then(|| self.target.preview(APPLY, &body)) {
            None => self.target.write(APPLY, &body).await,
            Some(preview) => match preview.await {
                Ok(preview) if !self.target.differs(live, &preview, is_same) => return Ok(None),
                Ok(_) if !cx.is_dry_run() => self.target.write(APPLY, &body).await,
                other => other,
            },
        };
        let written = match written {
            Err(error) if is_invalid(&error) && set.replaces => {
                self.target.check_creatable(&self.wanted).await?;
                return self.replace(live).await;
            }
            other => other?,
        };
        if action == ChildAction::Adopt && !cx.is_dry_run() {
            self.home.event(EventType::Normal, "Adopted", &format!("took over {kind} {key}")).await;
        }
        let [old, new] = [live, &written].map(|object| self.target.withheld(&json::content(object)));
        let mut fields = diff::fields(&old, &new);
        fields.retain(|change| !change.field.ends_with(MARK));
        Ok(Some(ChildChange { fields, ..self.change(action) }))
    }

    /// What may be done to the object that has the child's name.
    fn claim(&self, live: &Value, mark: Option<&Mark>, set: &Children) -> Result<ChildAction> {
        let (Target { kind, key, .. }, metadata) = (&self.target, &live["metadata"]);
        let ((owner_kind, owner), label) = (self.home.owner()?, &metadata["labels"][OWNER_LABEL]);
        let mut references = metadata["ownerReferences"].as_array().into_iter().flatten();
        // The handler may give a child another controller than its owner.
        let given = self.wanted["metadata"]["ownerReferences"].as_array().map_or(&[][..], Vec::as_slice);
        let is_given = |other: &Value| other["uid"] != owner.uid() && given.iter().any(|it| it["uid"] == other["uid"]);
        let controller = references.find(|reference| reference["controller"] == true && !is_given(reference));
        let is_namesake = |other: &Value| other["kind"] == owner_kind.name() && other["name"] == owner.key().name();
        let refusal = match (mark, controller) {
            (Some(Mark { set: other, .. }), _)
                if *other != self.mark.set && !(label == owner.uid() && other.is_like(&self.mark.set)) =>
            {
                let name = if other.set.is_empty() { "set".into() } else { format!("set {:?}", other.set) };
                format!("it is in the {name} that {} keeps for {}", other.controller, other.owner.key())
            }
            (_, Some(controller)) if controller["uid"] == owner.uid() => return Ok(ChildAction::Update),
            // An earlier owner of this name had it, and the garbage collector is about to delete it.
            (Some(_), Some(controller)) if is_namesake(controller) && controller["uid"] == *label => {
                return Ok(ChildAction::Replace);
            }
            (_, Some(controller)) => {
                let text = |field: &str| controller[field].as_str().unwrap_or_default();
                format!("it is controlled by {} {} ({})", text("kind"), text("name"), text("uid"))
            }
            (_, None) if label == owner.uid() => return Ok(ChildAction::Update),
            // An earlier owner of this name left it behind.
            (Some(_), None) => return Ok(ChildAction::Adopt),
            (None, None) if set.adopts => return Ok(ChildAction::Adopt),
            (None, None) => "it is not ours; remove it, or take it over with `Children::adopt_existing`".into(),
        };
        Err(format!("cannot make the child {kind} {key}, which already exists: {refusal}").into())
    }

    async fn replace(&self, live: &Value) -> Result<Option<ChildChange>> {
        self.target.delete(live).await?;
        if self.target.cx.is_dry_run() {
            return Ok(Some(self.change(ChildAction::Replace)));
        }
        self.create(ChildAction::Replace).await
    }

    /// It is an apply and not a create, so that a later apply removes the fields that it leaves out.
    async fn create(&self, action: ChildAction) -> Result<Option<ChildChange>> {
        let mut body = self.wanted.clone();
        body["metadata"]["resourceVersion"] = UNUSED_VERSION.into();
        match self.target.write(APPLY, &body).await {
            // Its namespace may be an earlier child of the same plan.
            Err(error) if !(error.is_not_found() && self.target.cx.is_dry_run()) => Err(error),
            _ => Ok(Some(self.change(action))),
        }
    }

    fn change(&self, action: ChildAction) -> ChildChange {
        ChildChange { action, kind: self.target.kind.clone(), key: self.target.key.clone(), fields: Vec::new() }
    }
}

/// Finds a child's kind and key, and checks that the set may have it there.
fn locate(cx: &Context, set: &Children, cluster: &str, object: &Value) -> Result<Target> {
    let kind = cx.owned::<DynamicObject>(object["apiVersion"].as_str().zip(object["kind"].as_str()))?;
    let home = cx.owner()?.1.key().namespace();
    let field = |name: &str| object["metadata"][name].as_str().filter(|text| !text.is_empty());
    let name = field("name").ok_or_else(|| format!("a child {kind} has no name, by which to find it again"))?;
    let key = Key::at(cluster, if kind.is_namespaced() { field("namespace").unwrap_or(home) } else { "" }, name);
    let problem = match key.namespace() {
        "" if kind.is_namespaced() => "needs a namespace, since its owner has none",
        namespace if home.is_empty() || namespace == home => "",
        "" if !set.allows_cluster_scoped => "is cluster-scoped; allow that with `Children::allow_cluster_scoped`",
        namespace if !namespace.is_empty() && !set.allows_cross_namespace => {
            "is outside its owner's namespace; allow that with `Children::allow_cross_namespace`"
        }
        _ => "",
    };
    if !problem.is_empty() {
        return Err(format!("the child {kind} {key} {problem}").into());
    }
    Ok(Target::new(cx, kind, key))
}

/// The server never shows `stringData`, and an apply that drops one of its keys does not remove it.
fn fold_string_data(secret: &mut Value) {
    let Value::Object(strings) = secret["stringData"].take() else { return };
    for (name, text) in strings {
        secret["data"][name] = json!(ByteString(text.as_str().unwrap_or_default().into()));
    }
}
