"""The REST door. Routes read a request, call the engine and answer; they decide nothing."""
