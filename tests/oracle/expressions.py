"""The few forms of CEL that cases use, as in Expressions.java, and their durations."""

import re

from flows import Json, Record, Step

GUARD = re.compile(r"(\S+) == null \? (\S+) : (.+)")
GREATER = re.compile(r"(\S+) > (\d+)")
CONSTANTS = {"null": None, "false": False}
UNITS = {"ms": 1, "s": 1000, "h": 3_600_000}


def guarded(path: str, otherwise: str = "null", then: str = "") -> str:
    """An expression for a path that may meet null at any of its parts."""
    parts = path.split(".")
    guards = "".join(f"{'.'.join(parts[: end + 1])} == null ? {otherwise} : " for end in range(len(parts)))
    return guards + path + then


def evaluate(expression: Json, scope: Json) -> Json:
    if isinstance(expression, dict):
        return {name: evaluate(part, scope) for name, part in expression.items()}
    if guard := GUARD.fullmatch(expression):
        return evaluate(guard[2 if evaluate(guard[1], scope) is None else 3], scope)
    if greater := GREATER.fullmatch(expression):
        return evaluate(greater[1], scope) > int(greater[2])
    if expression.startswith("'"):
        return expression[1:-1]
    if expression in CONSTANTS:
        return CONSTANTS[expression]
    for part in expression.split("."):
        scope = scope[part]
    return scope


def of_record(expression: Json, record: Record) -> Json:
    return evaluate(expression, {"key": record.key, "value": record.value})


def by(step: Step, record: Record) -> str | None:
    return of_record(step.get("by", "key"), record)


def via(step: Step, left: Record) -> str | None:
    return evaluate(step.get("via", "key"), {"key": left.key, "left": left.value})


def millis(duration: str) -> int:
    unit = duration.lstrip("0123456789")
    return int(duration.removesuffix(unit)) * UNITS[unit]
