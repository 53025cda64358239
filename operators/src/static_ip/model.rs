//! A strict model of EC2, for simulations: it enforces the order of dependencies and quotas, throttles, fails after
//! acting, and answers reads from the past.

use std::{collections::BTreeMap, future::ready, time::Duration};

use decklog::sim::Outside;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};

use super::{
    api::Direction,
    cloud::{Address, Association, Change, CloudError, Group, Interface, Peer, Permission, Provider, Reply, Tags},
};

/// The only VPC.
pub const VPC: &str = "vpc-1";
/// How far reads are behind when they lag.
const LAG: Duration = Duration::from_secs(30);

/// What the account holds.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inventory {
    /// The addresses, by ID.
    pub addresses: BTreeMap<String, Address>,
    /// The security groups, by ID.
    pub groups: BTreeMap<String, Group>,
    /// Each instance's interfaces.
    pub instances: BTreeMap<String, Vec<Interface>>,
    last_id: u32,
}

/// How the account behaves, and what it was asked.
#[derive(Clone, Debug)]
pub struct Account {
    /// Whether the operator's credentials are good.
    pub accepts_credentials: bool,
    /// How many addresses there may be.
    pub address_quota: usize,
    /// How many permissions a group may have.
    pub permission_quota: usize,
    /// Whether every read lags, and not only those that chaos picks.
    pub always_lags: bool,
    /// The action of every write that was sent, refused or not.
    pub writes: Vec<&'static str>,
    lags_until: Timestamp,
}

/// One account in one region.
pub struct Model {
    outside: Outside,
    account: Mutex<Account>,
    /// Each state, with the time from which it held.
    history: Mutex<Vec<(Timestamp, Inventory)>>,
}

impl Model {
    /// An empty account.
    pub fn new(outside: Outside) -> Self {
        let account = Account {
            accepts_credentials: true,
            address_quota: 20,
            permission_quota: 60,
            always_lags: false,
            writes: Vec::new(),
            lags_until: Timestamp::MIN,
        };
        Self { outside, account: account.into(), history: vec![(Timestamp::MIN, Inventory::default())].into() }
    }

    /// Its settings.
    pub fn account(&self) -> MutexGuard<'_, Account> {
        self.account.lock()
    }

    /// What it holds this instant.
    pub fn inventory(&self) -> Inventory {
        self.as_of(Timestamp::MAX)
    }

    /// Changes it as someone at the console would.
    pub fn edit<T>(&self, edit: impl FnOnce(&mut Inventory) -> T) -> T {
        let mut inventory = self.inventory();
        let result = edit(&mut inventory);
        self.history.lock().push((self.outside.now(), inventory));
        result
    }

    /// Adds an instance that every read has long known. Its second interface is public, and both are in `sg-base`.
    pub fn launch(&self, instance: &str) {
        let interface = |suffix, is_public| Interface {
            id: format!("eni-{instance}-{suffix}"),
            is_public,
            groups: vec!["sg-base".into()],
        };
        let (id, name) = ("sg-base".to_owned(), "base".to_owned());
        let base = Group { id, name, permissions: Default::default(), tags: Tags::new() };
        for (_, inventory) in self.history.lock().iter_mut() {
            inventory.instances.insert(instance.into(), vec![interface("private", false), interface("public", true)]);
            inventory.groups.insert(base.id.clone(), base.clone());
        }
    }

    fn as_of(&self, time: Timestamp) -> Inventory {
        let history = self.history.lock();
        history.iter().rfind(|(since, _)| *since <= time).expect("the first state has always held").1.clone()
    }

    fn admit(&self) -> Result<(), CloudError> {
        let accepts = self.account().accepts_credentials;
        check(accepts, "AuthFailure")?;
        check(!self.outside.fault("throttled by EC2"), "RequestLimitExceeded")
    }

    fn read<T: Send + 'static>(&self, answer: impl FnOnce(Inventory) -> Result<T, CloudError>) -> Reply<'_, T> {
        let now = self.outside.now();
        if self.outside.fault("a spell of lagging reads") {
            self.account().lags_until = now + 2 * LAG;
        }
        let Account { always_lags, lags_until, .. } = *self.account();
        let lags = self.outside.fault("one lagging read") || always_lags || now < lags_until;
        Box::pin(ready(self.admit().and_then(|()| answer(self.as_of(if lags { now - LAG } else { now })))))
    }

    fn write<T: Send + 'static>(
        &self,
        action: &'static str,
        write: impl FnOnce(&mut Inventory, &Account) -> Result<T, CloudError>,
    ) -> Reply<'_, T> {
        self.account().writes.push(action);
        let written = self.admit().and_then(|()| self.edit(|inventory| write(inventory, &self.account())));
        let is_lost = written.is_ok() && self.outside.fault("EC2 fails after acting");
        Box::pin(ready(if is_lost { Err(CloudError::Unknown("InternalError (HTTP 500)".into())) } else { written }))
    }
}

impl Provider for Model {
    fn instance_interfaces(&self, instance: String) -> Reply<'_, Vec<Interface>> {
        self.read(|mut seen| seen.instances.remove(&instance).ok_or_else(|| refusal("InvalidInstanceID.NotFound")))
    }

    fn group_interfaces(&self, group: String) -> Reply<'_, Vec<Interface>> {
        self.read(|seen| Ok(seen.interfaces().filter(|it| it.groups.contains(&group)).cloned().collect()))
    }

    fn addresses(&self, tags: Tags) -> Reply<'_, Vec<Address>> {
        self.read(|seen| Ok(seen.addresses.into_values().filter(|it| has_all(&it.tags, &tags)).collect()))
    }

    fn groups(&self, vpc: String, tags: Tags) -> Reply<'_, Vec<Group>> {
        self.read(|seen| Ok(seen.groups.into_values().filter(|it| vpc == VPC && has_all(&it.tags, &tags)).collect()))
    }

    fn allocate(&self, tags: Tags) -> Reply<'_, Address> {
        self.write("AllocateAddress", |inventory, account| {
            check(inventory.addresses.len() < account.address_quota, "AddressLimitExceeded")?;
            Ok(inventory.allocate(tags))
        })
    }

    fn change(&self, change: Change) -> Reply<'_, ()> {
        self.write(change.action(), |inventory, account| inventory.change(change, account.permission_quota))
    }
}

impl Inventory {
    /// Every interface.
    pub fn interfaces(&self) -> impl Iterator<Item = &Interface> {
        self.instances.values().flatten()
    }

    /// Adds an address, whatever the quota.
    pub fn allocate(&mut self, tags: Tags) -> Address {
        let id = self.new_id("eipalloc");
        let address = Address { id, public_ip: format!("198.51.100.{}", self.last_id), association: None, tags };
        self.addresses.insert(address.id.clone(), address.clone());
        address
    }

    /// Makes a change, or none at all.
    pub fn change(&mut self, change: Change, permission_quota: usize) -> Result<(), CloudError> {
        match change {
            Change::Associate { address, interface } => {
                self.interface(&interface)?;
                let is_there = |it: &Address| it.association.as_ref().is_some_and(|it| it.interface == interface);
                if !is_there(self.address(&address)?) {
                    check(self.address(&address)?.association.is_none(), "Resource.AlreadyAssociated")?;
                    self.addresses.values_mut().filter(|it| is_there(it)).for_each(|it| it.association = None);
                    let id = self.new_id("eipassoc");
                    self.address(&address)?.association = Some(Association { id, interface });
                }
            }
            Change::Disassociate { association } => {
                let mut all = self.addresses.values_mut().map(|address| &mut address.association);
                let found = all.find(|it| it.as_ref().is_some_and(|it| it.id == association));
                *found.ok_or_else(|| refusal("InvalidAssociationID.NotFound"))? = None;
            }
            Change::Release { address } => {
                check(self.address(&address)?.association.is_none(), "InvalidIPAddress.InUse")?;
                self.addresses.remove(&address);
            }
            Change::CreateGroup { vpc, name, tags } => {
                check(vpc == VPC, "InvalidVpcID.NotFound")?;
                check(self.groups.values().all(|group| group.name != name), "InvalidGroup.Duplicate")?;
                let egress = Permission::new(Direction::Egress, "-1", (-1, -1), Peer::Ipv4("0.0.0.0/0".into()));
                let id = self.new_id("sg");
                self.groups.insert(id.clone(), Group { id, name, permissions: [egress].into(), tags });
            }
            Change::DeleteGroup { group } => {
                self.group(&group)?;
                check(self.interfaces().all(|it| !it.groups.contains(&group)), "DependencyViolation")?;
                self.groups.remove(&group);
            }
            Change::Authorize { group, permission, .. } => {
                let permissions = &mut self.group(&group)?.permissions;
                check(!permissions.contains(&permission), "InvalidPermission.Duplicate")?;
                check(permissions.len() < permission_quota, "RulesPerSecurityGroupLimitExceeded")?;
                permissions.insert(permission);
            }
            Change::Revoke { group, permission } => {
                check(self.group(&group)?.permissions.remove(&permission), "InvalidPermission.NotFound")?;
            }
            Change::SetGroups { interface, groups } => {
                check(!groups.is_empty(), "InvalidParameterValue")?;
                check(groups.iter().all(|id| self.groups.contains_key(id)), "InvalidGroup.NotFound")?;
                self.interface(&interface)?.groups = groups;
            }
        }
        Ok(())
    }

    fn new_id(&mut self, prefix: &str) -> String {
        self.last_id += 1;
        format!("{prefix}-{:04}", self.last_id)
    }

    fn address(&mut self, id: &str) -> Result<&mut Address, CloudError> {
        self.addresses.get_mut(id).ok_or_else(|| refusal("InvalidAllocationID.NotFound"))
    }

    fn group(&mut self, id: &str) -> Result<&mut Group, CloudError> {
        self.groups.get_mut(id).ok_or_else(|| refusal("InvalidGroup.NotFound"))
    }

    fn interface(&mut self, id: &str) -> Result<&mut Interface, CloudError> {
        let found = self.instances.values_mut().flatten().find(|interface| interface.id == id);
        found.ok_or_else(|| refusal("InvalidNetworkInterfaceID.NotFound"))
    }
}

/// Of EC2's wildcards, only a `*` at the end is modelled.
fn has_all(tags: &Tags, wanted: &Tags) -> bool {
    let fits = |tag: &str, value: &str| value.strip_suffix('*').map_or(tag == value, |start| tag.starts_with(start));
    wanted.iter().all(|(key, value)| tags.get(key).is_some_and(|tag| fits(tag.as_str(), value.as_str())))
}

fn check(holds: bool, code: &str) -> Result<(), CloudError> {
    if holds { Ok(()) } else { Err(refusal(code)) }
}

fn refusal(code: &str) -> CloudError {
    CloudError::refused(code, "the model refuses it")
}
