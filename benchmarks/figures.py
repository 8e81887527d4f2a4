"""A measurement, with the target that it is held to if there is one."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Figure:
    name: str
    value: float
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool | None:
        if self.at_least is not None:
            return self.value >= self.at_least
        return None if self.at_most is None else self.value <= self.at_most

    def row(self) -> str:
        shown = f"{self.value:,.0f}" if self.value >= 100 else f"{self.value:.3g}"
        target = ""
        if self.met is not None:
            bound = f"≥ {self.at_least:g}" if self.at_most is None else f"≤ {self.at_most:g}"
            target = f"{bound}: {'met' if self.met else '**missed**'}"
        return f"| {self.name} | {shown} {self.unit} | {target} |"
