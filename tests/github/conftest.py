import pytest

from github.mock_api import TOKEN, MockApi


@pytest.fixture
def api(job):
    """The job's API. No test may send it anything that GitHub would reject."""
    api = MockApi()
    job.env |= {"GITHUB_API_URL": api.url, "GITHUB_TOKEN": TOKEN}
    yield api
    api.close()
    assert api.rejected == []
