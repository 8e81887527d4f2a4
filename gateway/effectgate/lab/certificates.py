"""Instances that serve a certificate bundle. Each change is made as often as it is asked for.

    POST /instances/NAME/bundle   {"bundle": NAME, "reference": TEXT}   stage it
    POST /instances/NAME/reload   {"reference": TEXT}                   serve what is staged
    GET  /instances/NAME/chain    {"instance", "bundle"}, as served
    GET  /instances/NAME/login    {"authenticated"}: false while the expired bundle is served
    GET  /balancer/chain          the chain of whichever instance was reloaded last
    GET  /changes                 filters: any key of a change

Every name is an instance, and starts with the bundle `expired`. No real TLS is spoken.
"""

from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote

from effectgate.lab.messages import Effect, Reply, Request, refusal
from effectgate.lab.service import Service

_EXPIRED = "expired"


class Certificates(Service):
    def state(self) -> Any:
        return {
            instance: {
                "staged": _latest(self.effects, "bundle_apply", instance),
                "served": _latest(self.effects, "tls_reload", instance),
            }
            for instance in sorted({each.data["instance"] for each in self.effects})
        }

    def route(self, request: Request, effects: Sequence[Effect]) -> Reply:
        match request.method, *map(unquote, request.path.split("/")[1:]), request.json:
            case "POST", "instances", instance, "bundle", {"bundle": str(bundle), **rest}:
                return _change("bundle_apply", instance, bundle, rest.get("reference"))
            case "POST", "instances", instance, "reload", {**rest}:
                staged = _latest(effects, "bundle_apply", instance)
                return _change("tls_reload", instance, staged, rest.get("reference"))
            case "POST", "instances", _, "bundle" | "reload", _:
                return refusal(422, "send a JSON object; staging needs a bundle")
            case "GET", "instances", instance, "chain", _:
                return _chain(effects, instance)
            case "GET", "instances", instance, "login", _:
                served = _latest(effects, "tls_reload", instance)
                return Reply(200, {"authenticated": served != _EXPIRED})
            case "GET", "balancer", "chain", _:
                reloads = [each.data for each in effects if each.data["object"] == "tls_reload"]
                return _chain(effects, reloads[-1]["instance"] if reloads else "none")
            case "GET", "changes", _:
                found = [e.data for e in effects if request.query.items() <= e.data.items()]
                return Reply(200, {"data": found})
        return refusal(404, "no such route")


def _latest(effects: Sequence[Effect], kind: str, instance: str) -> Any:
    for each in reversed(effects):
        if (each.data["object"], each.data["instance"]) == (kind, instance):
            return each.data["bundle"]
    return _EXPIRED


def _chain(effects: Sequence[Effect], instance: str) -> Reply:
    return Reply(200, {"instance": instance, "bundle": _latest(effects, "tls_reload", instance)})


def _change(kind: str, instance: str, bundle: str, reference: Any) -> Reply:
    change = {"object": kind, "instance": instance, "bundle": bundle, "reference": reference}
    return Reply(200, change, effect=change)
