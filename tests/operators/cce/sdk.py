"""Checks recorded exchanges against the SDK's signer, routes and models, and calls the loopback fake with the SDK."""

import importlib
import json
import re
import sys

from huaweicloudsdkcore.auth.credentials import BasicCredentials
from huaweicloudsdkcore.exceptions.exceptions import ClientRequestException
from huaweicloudsdkcore.sdk_request import SdkRequest
from huaweicloudsdkcore.signer.signer import Signer
from huaweicloudsdkcore.utils.http_utils import sanitize_for_serialization

# The host's service, the SDK's package, and every call of it that the operator makes.
CALLS = [
    ("cce", "cce.v3", """create_cluster list_clusters show_cluster update_cluster delete_cluster
        create_kubernetes_cluster_cert upgrade_cluster show_upgrade_cluster_task resize_cluster show_job list_nodes
        create_node_pool list_node_pools update_node_pool delete_node_pool"""),
    ("vpc", "vpc.v2", "create_vpc list_vpcs show_vpc delete_vpc create_subnet list_subnets show_subnet delete_subnet"),
    ("vpc", "eip.v2", "create_publicip list_publicips show_publicip delete_publicip"),
    ("nat", "nat.v2", """create_nat_gateway list_nat_gateways show_nat_gateway delete_nat_gateway
        create_nat_gateway_snat_rule list_nat_gateway_snat_rules show_nat_gateway_snat_rule
        delete_nat_gateway_snat_rule"""),
    ("dns", "dns.v2", "list_name_servers"),
    ("vpcep", "vpcep.v1", "list_endpoint_service delete_endpoint_service"),
]

with open(sys.argv[1], encoding="utf-8") as file:
    recorded = json.load(file)
access, secret, project = recorded["keys"]


def package(name):
    return importlib.import_module(f"huaweicloudsdk{name}")


def client(name, secret_key):
    builder = getattr(package(name), name.split(".")[0].title() + "Client").new_builder()
    builder = builder.with_credentials(BasicCredentials(access, secret_key, project))
    return builder.with_endpoints([recorded["url"]]).build()


def build(module, type_name, value):
    """The SDK's object for a JSON value. A field that the SDK lacks, or has with another type, is an error."""
    if inner := re.fullmatch(r"list\[(.*)]", type_name):
        assert isinstance(value, list), (type_name, value)
        return [build(module, inner[1], element) for element in value]
    if not type_name[0].isupper():
        assert type(value).__name__ == type_name.split("(")[0], (type_name, value)
        return value
    model = getattr(module, type_name)
    names = {wire: name for name, wire in model.attribute_map.items()}
    assert value.keys() <= names.keys(), f"{type_name} has no {value.keys() - names.keys()}"
    return model(**{names[wire]: build(module, model.openapi_types[names[wire]], it) for wire, it in value.items()})


def without_nulls(value):
    if isinstance(value, dict):
        return {name: without_nulls(it) for name, it in value.items() if it is not None}
    return [without_nulls(it) for it in value] if isinstance(value, list) else value


routes = {}
for service, name, calls in CALLS:
    sdk = client(name, secret)
    for call in calls.split():
        title = call.title().replace("_", "")
        info = getattr(sdk, f"_{call}_http_info")(getattr(package(name), title + "Request")())
        routes[title] = (service, info["method"], re.sub(r"{\w+}", "[^/]+", info["resource_path"]), package(name))

used, bodies = set(), 0
for it in recorded["exchanges"]:
    query = [tuple(pair) for pair in it["query"]]
    headers = it["headers"]
    request = SdkRequest(it["method"], "http", headers["host"], it["whole_path"], None, query, headers, it["body"])
    signed = Signer(BasicCredentials(access, secret, project)).sign(request)
    assert signed.header_params["Authorization"] == it["authorization"], it

    [(title, module)] = [
        (title, module)
        for title, (service, method, path, module) in routes.items()
        if (service, method) == (it["service"], it["method"]) and re.fullmatch(path, it["path"])
    ]
    used.add(title)
    model = getattr(module, title + "Request")
    assert dict(query).keys() <= set(model.attribute_map.values()), it
    assert bool(it["body"]) == ("body" in model.openapi_types), it
    if it["body"]:
        body = json.loads(it["body"])
        assert sanitize_for_serialization(build(module, model.openapi_types["body"], body)) == body, it
        bodies += 1
    if it["status"] == 200:
        build(module, title + "Response", without_nulls(it["answer"]))
assert used == routes.keys(), f"never called: {routes.keys() - used}"

listing = package("vpc.v2").ListVpcsRequest(limit=5, marker="a b&c")
assert client("vpc.v2", secret).list_vpcs(listing).status_code == 200
try:
    client("vpc.v2", "wrong").list_vpcs(listing)
    sys.exit("the fake took a wrong signature")
except ClientRequestException as refusal:
    assert refusal.status_code == 401, refusal

print(f"the SDK agrees with {len(recorded['exchanges'])} signatures and {bodies} bodies, on {len(used)} routes")
