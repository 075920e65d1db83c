"""Decides which imports the files share. These are pure functions.

Each file gets a path of steps, and paths that begin alike share their warm parents. A file's path
has only packages that it imports itself, so what one file imports never shows in another.
"""

from collections import Counter
from collections.abc import Sequence

from msgspec import Struct, structs

from rigrun.testing.units import Step, Variables

_MOST_RESTARTS = 3


class Use(Struct, frozen=True):
    """A package that a file imports, after it has set `variables`."""

    package: str
    variables: Variables
    names: tuple[str, ...]
    size: int  # A stand-in for the time that its import takes.


class Importer(Struct, frozen=True):
    uses: Sequence[Use]
    sessions: int  # At least this many are expected. A parent pays off from two.


def as_steps(uses: Sequence[Use]) -> tuple[Step, ...]:
    return tuple(Step(use.package, use.variables, tuple(sorted(set(use.names)))) for use in uses)


def with_observed(
    first: Sequence[Step], loaded: Sequence[str], variables: Variables
) -> tuple[Step, ...]:
    """Adds what the conftest files turned out to import from their packages, as by a call."""
    further = (
        Step(top, variables, tuple(n for n in loaded if n.startswith(f"{top}.")), observed=True)
        for top in dict.fromkeys(step.package for step in first)
    )
    return (*first, *(step for step in further if step.names))


def plan_paths(first: Sequence[Step], files: Sequence[Importer]) -> list[tuple[Step, ...]]:
    """`first` is what the conftest files import, and every path begins with it."""
    loaded = {name for step in first for name in (step.package, *step.names)}
    users: Counter[tuple[str, Variables]] = Counter()
    names: dict[tuple[str, Variables], Counter[str]] = {}
    for file in files:
        for use in file.uses:
            users[use.package, use.variables] += file.sessions
            counts = names.setdefault((use.package, use.variables), Counter())
            counts.update(dict.fromkeys(use.names, file.sessions))
    steps = {}
    for key, counts in names.items():
        shared = sorted(name for name, count in counts.items() if count > 1 and name not in loaded)
        if users[key] > 1 and (shared or key[0] not in loaded):
            steps[key] = Step(*key, tuple(shared))

    def path_of(file: Importer) -> tuple[Step, ...]:
        phases = list(dict.fromkeys(use.variables for use in file.uses))
        # Whatever comes after a fork in the paths is imported once in each branch.
        ordered = sorted(
            (use for use in file.uses if (use.package, use.variables) in steps),
            key=lambda use: (
                phases.index(use.variables),
                -users[use.package, use.variables] * use.size,
                use.package,
            ),
        )
        return tuple(steps[use.package, use.variables] for use in ordered)

    paths = [path_of(file) for file in files]
    traffic: Counter[tuple[Step, ...]] = Counter()
    for path, file in zip(paths, files, strict=True):
        traffic.update({path[:depth]: file.sessions for depth in range(1, len(path) + 1)})
    return [
        (*first, *(step for depth, step in enumerate(path, 1) if traffic[path[:depth]] > 1))
        for path in paths
    ]


def corrected(
    steps: Sequence[Step], seen: Sequence[str], variables: Variables | None, restarts: int
) -> tuple[Step, ...]:
    """For a session that imported `seen`, and then met a package that it would import otherwise."""
    if variables is None or restarts >= _MOST_RESTARTS:
        return ()
    later = (structs.replace(step, variables=variables, learned=True) for step in steps)
    return (
        *(step for step in steps if step.package in seen),
        *(step for step in later if step.package not in seen),
    )
