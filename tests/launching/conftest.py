import pytest

# Prints its whole environment, and its arguments, as one line of JSON.
SHOW = """
    import json, os, sys
    print(json.dumps({**os.environ, "argv": sys.argv[1:], "python": sys.executable}))
"""


@pytest.fixture(autouse=True)
def _show(project):
    project.write("show.py", SHOW)
