"""Real parts for tests to run against: targets, gateways, databases and outside programs."""
