import tomllib

import pytest
from expectations import ROOT

TESTS = """
    import unittest, warnings
    import pytest, torch

    @pytest.fixture
    def x():
        return torch.ones(2, 3)

    @pytest.fixture
    def broken():
        return torch.ones(7) + torch.ones(8)

    def test_product(x):
        x @ torch.ones(4, 5)

    def test_fixture(broken):
        pass

    def test_passes():
        assert (torch.ones(4, 1) - torch.ones(4)).mean() == 0

    def test_no_tensors():
        assert 1 == 2

    @pytest.mark.xfail
    def test_expected(x):
        x.view(11)

    class Old(unittest.TestCase):
        def test_style(self):
            torch.ones(9).view(2, 5)

    class Answers(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, *_):
            return 42

    @pytest.fixture(scope="module")
    def open_blocks():
        with Answers():
            yield

    @pytest.fixture
    def strict():
        with warnings.catch_warnings(action="error"):
            yield

    @pytest.mark.parametrize("again", range(2))
    def test_what_fixtures_open_stays_open(open_blocks, strict, again):
        assert torch.ones(1) == 42
        with pytest.raises(UserWarning):
            warnings.warn("strict")
"""
ENTRY_POINTS = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["entry-points"]["pytest11"]


def pytest_in(project, *flags):
    # Other packages' plugins take seconds to load.
    project.environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    return project.python("-m", "pytest", "-p", *ENTRY_POINTS.values(), *flags)


@pytest.mark.parametrize("flags", [[], ["-p", "xdist.plugin", "-n", "1"]], ids=["alone", "xdist"])
def test_each_failing_test_gets_its_report(project, flags):
    project.write("test_model.py", TESTS)
    out = pytest_in(project, "--anftrace", "--junitxml=junit.xml", "--show-capture=no", *flags).stdout
    assert "3 failed, 3 passed, 1 xfailed, 1 error" in out
    fixture, product, unit = (text.partition("\n___")[0] for text in out.split("- anftrace -")[1:])
    assert "test_model.py:10:12 in broken" in fixture
    assert "test_model.py:13:5" in product and "return torch.ones(2, 3)" in product
    assert "f32[9]" in unit
    assert "test_model.py::test_passes\nwarning[" in out.partition("= anftrace warnings =")[2]
    assert "__torch_function__" not in out and "pluggy/" not in out and "unittest/" not in out
    assert (project.folder / "junit.xml").read_text().count("error[") == 3


def test_another_engine_needs_no_torch(project):
    source = """
        import engine, sys
        def test_fails(): engine.fail()
        def test_light(): assert "torch" not in sys.modules
    """
    project.write("test_model.py", source)
    out = pytest_in(project, "--anftrace").stdout
    assert "1 failed, 1 passed" in out and out.count("error[toy.clash]") == 1


def test_without_the_flag_nothing_of_ours_is_imported(project):
    project.write("test_model.py", "import sys\ndef test_light(): assert 'anftrace' not in sys.modules")
    assert pytest_in(project).returncode == 0
