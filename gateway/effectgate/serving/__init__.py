"""The gateway as a process: starting, listening, reloading and stopping."""
