apiVersion: v2
name: effectgate
description: A gateway that performs an AI agent's tool calls, as a sidecar or shared by many agents.
type: application
version: 0.1.0
appVersion: 0.1.0
# For native sidecars and the `sleep` hook.
kubeVersion: ">=1.30.0-0"
