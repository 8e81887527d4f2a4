"""The configuration file: read, checked and compiled into frozen values.

`loading` tells the whole story. `settings` and `tool_settings` are the file as written,
`compiled` and `plan` are what the gateway works with, and `drafting` leads from one to the other.
"""

from effectgate.config.errors import ConfigError, ExpressionError, InvalidArguments, Problem
from effectgate.config.expressions.cel import Condition, Expression, Scope
from effectgate.config.loading import load_config
from effectgate.config.plans.calls import Call, Prepared
from effectgate.config.plans.compiled import (
    Compensation,
    Config,
    JournalSettings,
    Listen,
    Target,
    TaskKind,
    Tool,
)
from effectgate.config.plans.plan import (
    Binding,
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
    "Binding",
    "Call",
    "Compensation",
    "Condition",
    "Config",
    "ConfigError",
    "Expression",
    "ExpressionError",
    "InvalidArguments",
    "JournalSettings",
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
