//! The provider for AWS, on the official SDK.

use std::{error::Error, iter::successors, sync::Arc, time::Duration};

use aws_config::{BehaviorVersion, retry::RetryConfig, timeout::TimeoutConfig};
use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_ec2::{
    Client,
    error::{ProvideErrorMetadata, SdkError},
    types::{
        DomainType, Filter, GroupIdentifier, IpPermission, IpRange, Ipv6Range, PrefixListId, ResourceType,
        SecurityGroup, Tag, TagSpecification, UserIdGroupPair,
    },
};
use aws_smithy_http_client::tls::{self, rustls_provider::CryptoMode};
use tracing::{Dispatch, instrument::WithSubscriber};

use super::{
    Address, Association, Change, Cloud, CloudError, Direction, Group, Interface, Peer, Permission, Provider, Reply,
    Tags,
};

/// Well below the default `--ec2-read-lag`, which counts from before a request is sent.
const TIMEOUT: Duration = Duration::from_secs(30);
const PAGE_SIZE: i32 = 200;

struct Ec2(Client);

/// Takes the region, the credentials and the endpoint from the SDK's standard chain.
pub(crate) async fn connect() -> decklog::Result<Cloud> {
    let https = aws_smithy_http_client::Builder::new().tls_provider(tls::Provider::Rustls(CryptoMode::Ring));
    let loader = aws_config::defaults(BehaviorVersion::latest()).http_client(https.build_https());
    let loader = loader.timeout_config(TimeoutConfig::builder().operation_timeout(TIMEOUT).build());
    let config = loader.load().with_subscriber(Dispatch::none()).await;
    config.region().ok_or("no AWS region is configured; set AWS_REGION")?;
    // A retry beneath the journal could allocate a second address.
    let config = aws_sdk_ec2::config::Builder::from(&config).retry_config(RetryConfig::disabled());
    Ok(Cloud(Arc::new(Ec2(Client::from_conf(config.build())))))
}

impl Provider for Ec2 {
    fn instance_interfaces(&self, instance: String) -> Reply<'_, Vec<Interface>> {
        quietly(async move {
            // EC2 takes no page size together with IDs.
            let pages = self.0.describe_instances().instance_ids(instance).into_paginator();
            let reservations = pages.items().send().try_collect().await?;
            let instances = reservations.iter().flat_map(|reservation| reservation.instances());
            let mut found: Vec<_> = instances.flat_map(|instance| instance.network_interfaces()).collect();
            found.sort_by_key(|it| it.attachment().map(|at| (at.network_card_index(), at.device_index())));
            let public_ips = found.iter().map(|it| it.association().and_then(|association| association.public_ip()));
            found.iter().zip(public_ips).map(|(it, ip)| interface(it.network_interface_id(), ip, it.groups())).collect()
        })
    }

    fn group_interfaces(&self, group: String) -> Reply<'_, Vec<Interface>> {
        quietly(async move {
            let pages = self.0.describe_network_interfaces().filters(filter("group-id", group)).into_paginator();
            let found = pages.page_size(PAGE_SIZE).items().send().try_collect().await?;
            let public_ips = found.iter().map(|it| it.association().and_then(|association| association.public_ip()));
            found.iter().zip(public_ips).map(|(it, ip)| interface(it.network_interface_id(), ip, it.groups())).collect()
        })
    }

    fn addresses(&self, tags: Tags) -> Reply<'_, Vec<Address>> {
        quietly(async move {
            // This action has no pages.
            let found = self.0.describe_addresses().set_filters(Some(tag_filters(tags))).send().await?;
            found.addresses().iter().map(address).collect()
        })
    }

    fn groups(&self, vpc: String, tags: Tags) -> Reply<'_, Vec<Group>> {
        quietly(async move {
            let request = self.0.describe_security_groups().set_filters(Some(tag_filters(tags)));
            let pages = request.filters(filter("vpc-id", vpc)).into_paginator().page_size(PAGE_SIZE);
            let found = pages.items().send().try_collect().await?;
            found.iter().map(group).collect()
        })
    }

    fn allocate(&self, tags: Tags) -> Reply<'_, Address> {
        quietly(async move {
            let request = self.0.allocate_address().domain(DomainType::Vpc);
            let made = request.tag_specifications(tagging(ResourceType::ElasticIp, &tags)).send().await?;
            let (id, public_ip) = (needed(made.allocation_id())?, needed(made.public_ip())?);
            Ok(Address { id, public_ip, association: None, tags })
        })
    }

    fn change(&self, change: Change) -> Reply<'_, ()> {
        let ec2 = &self.0;
        match change {
            Change::Associate { address, interface } => {
                done(ec2.associate_address().allocation_id(address).network_interface_id(interface).send())
            }
            Change::Disassociate { association } => done(ec2.disassociate_address().association_id(association).send()),
            Change::Release { address } => done(ec2.release_address().allocation_id(address).send()),
            Change::CreateGroup { vpc, name, tags } => {
                let request = ec2.create_security_group().vpc_id(vpc).group_name(name);
                let request = request.description("The FirewallRules of one node");
                done(request.tag_specifications(tagging(ResourceType::SecurityGroup, &tags)).send())
            }
            Change::DeleteGroup { group } => done(ec2.delete_security_group().group_id(group).send()),
            Change::Authorize { group, permission, description } => {
                let wire = ip_permission(&permission, Some(description).filter(|text| !text.is_empty()));
                match permission.direction {
                    Direction::Ingress => {
                        done(ec2.authorize_security_group_ingress().group_id(group).ip_permissions(wire).send())
                    }
                    Direction::Egress => {
                        done(ec2.authorize_security_group_egress().group_id(group).ip_permissions(wire).send())
                    }
                }
            }
            Change::Revoke { group, permission } => {
                let wire = ip_permission(&permission, None);
                match permission.direction {
                    Direction::Ingress => {
                        done(ec2.revoke_security_group_ingress().group_id(group).ip_permissions(wire).send())
                    }
                    Direction::Egress => {
                        done(ec2.revoke_security_group_egress().group_id(group).ip_permissions(wire).send())
                    }
                }
            }
            Change::SetGroups { interface, groups } => {
                let request = ec2.modify_network_interface_attribute().network_interface_id(interface);
                done(request.set_groups(Some(groups)).send())
            }
        }
    }
}

/// The SDK's own logging names access keys at some levels, so none of it gets out.
fn quietly<'a, T>(call: impl Future<Output = Result<T, CloudError>> + Send + 'a) -> Reply<'a, T> {
    Box::pin(call.with_subscriber(Dispatch::none()))
}

fn done<'a, T, E: Into<CloudError>>(call: impl Future<Output = Result<T, E>> + Send + 'a) -> Reply<'a, ()> {
    quietly(async move { call.await.map(drop).map_err(Into::into) })
}

impl<E: ProvideErrorMetadata + Error + 'static> From<SdkError<E>> for CloudError {
    fn from(error: SdkError<E>) -> Self {
        let causes = || successors(Some(&error as &(dyn Error + 'static)), |cause| (*cause).source());
        match (error.raw_response().map(|response| response.status()), error.code()) {
            (Some(status), Some(code)) if status.is_client_error() || code == "RequestLimitExceeded" => {
                Self::refused(code, error.message().unwrap_or_default())
            }
            (Some(status), code) => {
                Self::Unknown(format!("{} (HTTP {})", code.unwrap_or("an unreadable answer"), status.as_u16()))
            }
            // Its text may quote a credentials file.
            _ if causes().any(|cause| cause.is::<CredentialsError>()) => Self::refused("NoCredentials", ""),
            _ => Self::Unknown(causes().map(|cause| cause.to_string()).collect::<Vec<_>>().join(": ")),
        }
    }
}

fn present(text: Option<&str>) -> Option<String> {
    text.filter(|text| !text.is_empty()).map(String::from)
}

fn needed(text: Option<&str>) -> Result<String, CloudError> {
    present(text).ok_or_else(|| CloudError::Unknown("the answer lacks a resource's ID, name or address".into()))
}

fn filter(name: &str, value: String) -> Filter {
    Filter::builder().name(name).values(value).build()
}

fn tag_filters(tags: Tags) -> Vec<Filter> {
    tags.into_iter().map(|(key, value)| filter(&format!("tag:{key}"), value)).collect()
}

fn tagging(resource: ResourceType, tags: &Tags) -> TagSpecification {
    let tags = tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build());
    TagSpecification::builder().resource_type(resource).set_tags(Some(tags.collect())).build()
}

fn tags_of(tags: &[Tag]) -> Tags {
    tags.iter().filter_map(|tag| present(tag.key()).zip(present(tag.value()))).collect()
}

fn interface(id: Option<&str>, public_ip: Option<&str>, groups: &[GroupIdentifier]) -> Result<Interface, CloudError> {
    let groups = groups.iter().map(|group| needed(group.group_id())).collect::<Result<Vec<_>, _>>()?;
    Ok(Interface { id: needed(id)?, is_public: present(public_ip).is_some(), groups })
}

fn address(found: &aws_sdk_ec2::types::Address) -> Result<Address, CloudError> {
    let interface = found.network_interface_id().unwrap_or_default().to_owned();
    Ok(Address {
        id: needed(found.allocation_id())?,
        public_ip: needed(found.public_ip())?,
        association: present(found.association_id()).map(|id| Association { id, interface }),
        tags: tags_of(found.tags()),
    })
}

fn group(found: &SecurityGroup) -> Result<Group, CloudError> {
    let ingress = found.ip_permissions().iter().flat_map(|merged| permissions(Direction::Ingress, merged));
    let egress = found.ip_permissions_egress().iter().flat_map(|merged| permissions(Direction::Egress, merged));
    Ok(Group {
        id: needed(found.group_id())?,
        name: needed(found.group_name())?,
        permissions: ingress.chain(egress).collect(),
        tags: tags_of(found.tags()),
    })
}

/// EC2 merges the permissions that share a protocol and ports.
fn permissions(direction: Direction, merged: &IpPermission) -> Vec<Permission> {
    let ipv4 = merged.ip_ranges().iter().filter_map(|it| present(it.cidr_ip()).map(Peer::Ipv4));
    let ipv6 = merged.ipv6_ranges().iter().filter_map(|it| present(it.cidr_ipv6()).map(Peer::Ipv6));
    let lists = merged.prefix_list_ids().iter().filter_map(|it| present(it.prefix_list_id()).map(Peer::PrefixList));
    let groups = merged.user_id_group_pairs().iter();
    let groups = groups.filter_map(|it| present(it.group_id()).map(|id| Peer::Group(id, present(it.user_id()))));
    let protocol = merged.ip_protocol().unwrap_or("-1");
    let ports = (merged.from_port().unwrap_or(-1), merged.to_port().unwrap_or(-1));
    ipv4.chain(ipv6).chain(lists).chain(groups).map(|peer| Permission::new(direction, protocol, ports, peer)).collect()
}

fn ip_permission(permission: &Permission, description: Option<String>) -> IpPermission {
    let (from, to) = permission.ports.unzip();
    let wire = IpPermission::builder().ip_protocol(&permission.protocol).set_from_port(from).set_to_port(to);
    let wire = match permission.peer.clone() {
        Peer::Ipv4(cidr) => wire.ip_ranges(IpRange::builder().cidr_ip(cidr).set_description(description).build()),
        Peer::Ipv6(cidr) => wire.ipv6_ranges(Ipv6Range::builder().cidr_ipv6(cidr).build()),
        Peer::PrefixList(id) => wire.prefix_list_ids(PrefixListId::builder().prefix_list_id(id).build()),
        Peer::Group(id, account) => {
            wire.user_id_group_pairs(UserIdGroupPair::builder().group_id(id).set_user_id(account).build())
        }
    };
    wire.build()
}
