"""The gateway as a process: starting, listening, reloading and stopping."""

from effectgate.serving.process import serve

__all__ = ["serve"]
