"""Which contexts and functions are available at each stage of a run."""

from rigrun.workflow.github.expressions.parser import Signature, Vocabulary


def contexts(names: str) -> Vocabulary:
    return Vocabulary(frozenset(names.split()))


def _status_functions(job_names: int) -> Vocabulary:
    fixed = [Signature("always"), Signature("cancelled")]
    of_jobs = [Signature("success", 0, job_names), Signature("failure", 0, job_names)]
    return Vocabulary(functions=frozenset(fixed + of_jobs))


STATUS_FUNCTIONS = frozenset({"always", "cancelled", "failure", "success"})
_HASH_FILES = Vocabulary(functions=frozenset({Signature("hashFiles", 1, 255)}))

SECRETS = contexts("secrets")
WORKFLOW = contexts("github inputs vars")
JOB = WORKFLOW | contexts("needs")
LEG = JOB | contexts("strategy matrix")
RUNNER = LEG | contexts("steps job runner env")
STEP = RUNNER | SECRETS | _HASH_FILES
JOB_CONDITION = JOB | _status_functions(255)
STEP_CONDITION = RUNNER | _HASH_FILES | _status_functions(0)
# In an action's own file:
ACTION_DEFAULT = contexts("github strategy matrix job runner") | _HASH_FILES
ACTION_OUTPUT = contexts("github strategy matrix job runner inputs steps env")
ACTION_STEP = ACTION_OUTPUT | _HASH_FILES
ACTION_CONDITION = ACTION_STEP | _status_functions(0)
# For evaluation: the reader has already held each expression to the names of its place.
EVERYTHING = STEP | JOB_CONDITION | contexts("jobs")
