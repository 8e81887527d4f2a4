"""Reading `/metrics` with Prometheus's own parser."""

from prometheus_client.parser import text_string_to_metric_families


def scrape(gateway):
    """Each sample, under its name less the prefix, and its labels' values in alphabetical order."""
    reply = gateway.fleet_operator.request("GET", "/metrics")
    assert reply.status_code == 200
    return {
        (each.name.removeprefix("effectgate_"), *sorted(each.labels.values())): each.value
        for family in text_string_to_metric_families(reply.text)
        for each in family.samples
    }
