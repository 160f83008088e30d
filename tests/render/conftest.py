import pytest


@pytest.fixture(params=["dot", "pygraphviz"])
def either_graphviz(request, monkeypatch):
    if request.param == "pygraphviz":
        monkeypatch.setenv("PATH", "")
