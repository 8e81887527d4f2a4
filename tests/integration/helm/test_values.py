"""What the chart renders from values."""

import re
from importlib.metadata import version

import pytest
from ruamel.yaml import YAML

from effectgate.config import load_config
from effectgate.config.source.yaml_file import read_yaml
from tests.integration.helm.charts import (
    AGENT,
    BUNDLES,
    CHART,
    FLEET,
    MONITORED,
    NAME,
    OPA,
    ROOT,
    SIDECAR,
    Refusal,
    config,
    values,
)


def pod_of(objects, name):
    return objects[name]["spec"]["template"]["spec"]


def test_a_parent_charts_workload_keeps_what_it_said_and_meets_the_same_refusals(helm):
    chart, sidecar = helm.parent_chart(), {"effectgate": values({"mode": "sidecar"})}

    job = pod_of(helm.render({**sidecar, "kind": "Job"}, chart), "Job/clerk")
    client = pod_of(helm.render({"effectgate": values(FLEET)}, chart), "Deployment/clerk")

    assert job["terminationGracePeriodSeconds"] == 100 + 30 + 10
    assert job["initContainers"][0]["restartPolicy"] == "Always"
    assert [each["name"] for each in client["initContainers"]] == ["warm-up"]
    assert [each["name"] for each in client["volumes"]] == ["effectgate-agent"]
    assert {"name": "MODEL", "value": "large"} in client["containers"][0]["env"]
    for reason, own in [
        ("4 gateways cannot share SQLite", {"kind": "Job", "spec": {"parallelism": 4}}),
        ("a rolling update runs two", {"spec": {"strategy": {"type": "RollingUpdate"}}}),
        ("must be a Deployment, StatefulSet or Job", {"kind": "DaemonSet"}),
    ]:
        with pytest.raises(Refusal, match=reason):
            helm.render({**sidecar, **own}, chart)


def test_the_configuration_means_in_the_pod_what_it_means_in_the_users_file(helm, tmp_path):
    text = (
        "\ufeff# Zoë's\n\n---\nx-values: &values [no, on, 2026-01-01, 9007199254740991, '1e3']\n"
        "x-text: |\n  {{ .Release.Name }} ${args.x}\n\n  ---\n"
        "x-again: {y: *values}\njournal: {url: 'sqlite:///local.db', lease: 7s}\n"
        "oidc:\n- {issuer: sso, audience: a, jwks_file: keys.json, subject_prefix: 'sso:',\n"
        "   tenants: [acme], roles: [approver]}\n"
    ).replace("\n", "\r\n")
    own, mounted = tmp_path / "own.yaml", tmp_path / "mounted.yaml"
    own.write_bytes(text.encode())

    objects = helm.render(values(SIDECAR), CHART, f"--set-file=config={own}")
    mounted.write_text(objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"])

    before, after = read_yaml(own).data, read_yaml(mounted).data
    assert all(after[key] == before[key] for key in ("x-values", "x-text", "x-again"))
    assert after["oidc"][1:] == before["oidc"]
    journal = load_config(mounted, {}, need_secrets=False).journal
    assert (journal.url, journal.lease_ms) == ("sqlite:////var/lib/effectgate/effectgate.db", 7000)


@pytest.mark.parametrize(("grace", "seconds"), [("1m30s", 90), ("0.5h", 1800), ("1200ms", 2)])
def test_the_grace_period_outlasts_the_drain(helm, grace, seconds):
    spec = pod_of(helm.render(values(FLEET, config(shutdown_grace=grace))), f"Deployment/{NAME}")

    pause_s = spec["containers"][0]["lifecycle"]["preStop"]["sleep"]["seconds"]
    assert spec["terminationGracePeriodSeconds"] == pause_s + seconds + 10


def test_only_what_cannot_be_reloaded_replaces_the_pod(helm):
    before, limited, leased = (
        pod_of(helm.render(values(FLEET, config(**change))), f"Deployment/{NAME}")
        for change in ({}, {"services": {"x": {}}}, {"journal": {"lease": "20s"}})
    )

    assert limited == before != leased


def test_a_sidecar_stays_on_loopback_until_it_is_exposed(helm):
    private, exposed = (
        helm.render(values(SIDECAR, {"sidecar": {"expose": each}})) for each in (False, True)
    )

    assert exposed.keys() - private.keys() == {f"Service/{NAME}", f"NetworkPolicy/{NAME}"}
    for objects, host, probe in (private, "127.0.0.1", "exec"), (exposed, "0.0.0.0", "httpGet"):
        (gateway,) = pod_of(objects, f"Deployment/{NAME}-agent")["initContainers"]
        assert f"address: {host}:8080" in objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"]
        assert probe in gateway["startupProbe"] and probe in gateway["livenessProbe"]


def test_a_proxy_to_the_database_never_waits_for_the_gateway(helm):
    def container(name, **more):
        return {"name": name, "image": name, **more}

    def starts(*layers, of=f"Deployment/{NAME}-agent", **pod):
        objects = helm.render(values(*layers, {"agent": {"pod": pod}}))
        return {each["name"]: each for each in pod_of(objects, of)["initContainers"]}

    proxy = container("proxy", restartPolicy="Always")
    inits = [container("certificates"), proxy, container("warm-up")]

    native = starts(SIDECAR, FLEET, initContainers=inits)
    last = starts(SIDECAR, FLEET, initContainers=[proxy])
    ordinary = starts(SIDECAR, FLEET, containers=[container("agent"), container("proxy")])
    on_sqlite = starts(SIDECAR, initContainers=inits, containers=[container("a"), container("b")])
    beside = {"shared": {"sidecars": [container("proxy")]}}
    shared = starts(FLEET, beside, of=f"Deployment/{NAME}")

    assert list(native) == ["certificates", "proxy", "effectgate", "warm-up"]
    assert list(last) == ["proxy", "effectgate"]
    assert "startupProbe" in native["effectgate"] and "startupProbe" in on_sqlite["effectgate"]
    assert "startupProbe" not in ordinary["effectgate"]
    assert ordinary["effectgate"]["livenessProbe"]["initialDelaySeconds"] == 300
    assert next(iter(on_sqlite)) == "effectgate"
    assert shared == {"proxy": proxy}


def test_downloaded_bundles_are_given_an_age_limit(helm):
    objects = helm.render(values(FLEET, OPA, {"opa": {"config": BUNDLES}}))

    command = pod_of(objects, f"Deployment/{NAME}")["initContainers"][1]["command"]
    assert "max_bundle_age: 5m" in objects[f"ConfigMap/{NAME}"]["data"]["effectgate.yaml"]
    assert "--set=status.prometheus=true" in command
    assert not any(each.endswith(".tar.gz") for each in command)


def test_a_packaged_chart_scrapes_its_service_and_ships_the_projects_rules(helm, tmp_path):
    helm.run("package", CHART, f"--destination={tmp_path}")
    (package,) = tmp_path.glob("effectgate-*.tgz")
    prometheus = {"podSelector": {"matchLabels": {"app": "prometheus"}}}
    own = {"monitoring": {"rules": True}, "networkPolicy": {"from": [prometheus]}}

    objects = helm.render(values(FLEET, MONITORED, own, {"shared": {"tlsSecret": "tls"}}), package)

    service, monitor = objects[f"Service/{NAME}"], objects[f"ServiceMonitor/{NAME}"]["spec"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"] == "https"
    assert prometheus in objects[f"NetworkPolicy/{NAME}"]["spec"]["ingress"][0]["from"]
    rules = read_yaml(ROOT / "monitoring/alerts.yaml").data
    assert objects[f"PrometheusRule/{NAME}"]["spec"] == rules


def test_network_policies_select_the_pods_that_the_chart_makes(helm):
    objects = helm.render(values(FLEET, {"agent": AGENT, "networkPolicy": {"confineAgents": True}}))

    def selected(peer):
        wanted = peer["podSelector"]["matchLabels"].items()
        deployments = (objects[f"Deployment/{name}"] for name in (NAME, f"{NAME}-agent"))
        return [
            wanted <= it["spec"]["template"]["metadata"]["labels"].items() for it in deployments
        ]

    inward, outward = (objects[f"NetworkPolicy/{name}"]["spec"] for name in (NAME, f"{NAME}-agent"))
    (caller,), (callee,) = inward["ingress"][0]["from"], outward["egress"][-1]["to"]
    assert selected(inward) == selected(callee) == [True, False]
    assert selected(outward) == selected(caller) == [False, True]
    assert caller["namespaceSelector"]["matchExpressions"][0]["values"] == ["acme"]


def test_the_values_in_the_manual_render(helm):
    examples = re.findall(
        r"```yaml\n(.*?)```", (ROOT / "docs/how-to/deploy-on-kubernetes.md").read_text(), re.DOTALL
    )

    assert examples
    for example in examples:
        given = YAML(typ="safe", pure=True).load(example)
        assert f"ConfigMap/{NAME}" in helm.render({**given, **config()})


def test_long_release_names_give_objects_short_names_of_their_own(helm):
    one, other = (helm.render(values(FLEET), release="a" * 52 + each) for each in "bc")

    assert not one.keys() & other.keys()
    assert all(len(each["metadata"]["name"]) <= 63 for each in one.values())


def test_the_chart_passes_lint_and_has_the_packages_version(helm):
    helm.run("lint", CHART, "--kube-version=1.34.0", values=values(FLEET, OPA, {"agent": AGENT}))

    assert read_yaml(CHART / "Chart.yaml").data["appVersion"] == version("effectgate")
