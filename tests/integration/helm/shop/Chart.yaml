apiVersion: v2
name: shop
description: A user's own chart, whose agent gets a gateway from the named template.
version: 1.0.0
dependencies:
  - {name: effectgate, version: ">=0.1.0", repository: "file://../../../helm"}
