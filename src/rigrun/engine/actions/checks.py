"""What is wrong with a job's actions, as far as can be told before it runs."""

from collections.abc import Iterator, Mapping

from rigrun.engine.actions.registry import MODULES, find_action
from rigrun.model.errors import Problem
from rigrun.model.plan import ActionCall, Constant, Entries, Job
from rigrun.model.settings import Settings


def action_problems(job: Job, settings: Settings) -> Iterator[Problem]:
    for step in job.steps:
        if not isinstance(call := step.work, ActionCall):
            continue
        action = find_action(call.name)
        if action is None:
            hint = f"The built-in actions are {', '.join(MODULES)}."
            yield Problem(f"the action `{call.name}` is not supported yet", hint, call.place)
            continue
        for key, value in call.inputs.entries if isinstance(call.inputs, Entries) else ():
            if isinstance(key, Constant) and isinstance(value, Constant):
                given = {str(key.value).lower(): "" if value.value is None else str(value.value)}
                for message in unsupported_inputs(call.name, action.unsupported, given):
                    yield Problem(message, "", key.place)


def unsupported_inputs(
    action: str, unsupported: Mapping[str, tuple[str, ...]], given: Mapping[str, str]
) -> list[str]:
    return [
        f"the input `{name}` of {action} is not supported yet"
        for name, value in given.items()
        if name in unsupported and value.lower() not in ("", *map(str.lower, unsupported[name]))
    ]
