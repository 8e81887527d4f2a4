"""Reads the configuration file, checks it, and compiles it into frozen values.

`source` reads the files, and `schema` describes them as they are written. `compile` turns those
settings into the values in `plans`, which the gateway works with, and `checks` warns of likely
mistakes. `loading` runs these in order. `expressions` evaluates CEL and `${...}` templates.
"""

from effectgate.config.errors import ConfigError, ExpressionError, InvalidArguments, Problem
from effectgate.config.expressions.cel import Condition, Scope
from effectgate.config.loading import load_config
from effectgate.config.plans.calls import Prepared
from effectgate.config.plans.compiled import Config, Listen, Target, TaskKind, Tool
from effectgate.config.plans.plan import (
    Plan,
    PreRead,
    Probe,
    Read,
    Reconcile,
    Retry,
    Step,
    TargetPin,
    Validation,
)

__all__ = [
    "Condition",
    "Config",
    "ConfigError",
    "ExpressionError",
    "InvalidArguments",
    "Listen",
    "Plan",
    "PreRead",
    "Prepared",
    "Probe",
    "Problem",
    "Read",
    "Reconcile",
    "Retry",
    "Scope",
    "Step",
    "Target",
    "TargetPin",
    "TaskKind",
    "Tool",
    "Validation",
    "load_config",
]
