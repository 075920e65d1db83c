import pytest
from hypothesis import settings

from tests.harness import Project

settings.register_profile("quick", derandomize=True, database=None, deadline=None, max_examples=200)
settings.load_profile("quick")


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close()
