"""The root of the gateway's exceptions."""


class EffectgateError(Exception):
    """The base class of every exception that the gateway package defines."""
