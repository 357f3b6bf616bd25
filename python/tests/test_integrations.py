"""The parts of `stoker.integrations` that need no framework. python/tests/integrations has the rest."""

import importlib
import importlib.util
import sys

import pytest

import stoker
from stoker.integrations import _hooks, _imports


@pytest.fixture
def framework(tmp_path, monkeypatch):
    """The file of a module that has not been imported."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", sys.meta_path.copy())
    (tmp_path / "a_framework.py").write_text("def scale(x, by=2, *, plus=0):\n    return abs(x) * by + plus\n")
    yield tmp_path / "a_framework.py"
    sys.modules.pop("a_framework", None)


@pytest.mark.parametrize("name", ["accelerator", "", None, ["accelerate"]])
def test_an_unknown_adapter_is_an_error_that_lists_the_known(name):
    with pytest.raises(stoker.ArgumentError, match=r"no adapter .*; it has accelerate"):
        stoker.integrations.install("accelerate", name)
    assert "accelerate.data_loader" not in _imports._waiting


def test_a_hook_runs_once_after_the_first_import_that_succeeds(framework):
    seen, source = [], framework.read_text()
    _imports.when_imported("a_framework", lambda module: seen.append(module.scale(1)))
    assert importlib.util.find_spec("a_framework").loader.get_source("a_framework") == source
    framework.write_text("raise ImportError")
    with pytest.raises(ImportError):
        importlib.import_module("a_framework")
    assert seen == []
    framework.write_text(source)
    importlib.reload(importlib.import_module("a_framework"))
    _imports.when_imported("a_framework", lambda module: seen.append(module.scale(2)))
    assert seen == [2, 4]


def test_a_hook_works_beside_another_that_asks_every_finder(framework):
    class Other:
        is_searching = False

        def find_spec(self, name, path, target=None):
            if self.is_searching:
                return None
            self.is_searching = True
            return importlib.util.find_spec(name)

    seen = []
    sys.meta_path.insert(0, Other())
    _imports.when_imported("a_framework", seen.append)
    assert [importlib.import_module("a_framework")] == seen


def test_a_function_is_intercepted_under_names_that_were_bound_earlier(framework):
    from a_framework import scale

    found = _hooks.find_function(sys.modules["a_framework"], "scale", ["x", "by"], ["abs"])
    _hooks.intercept(found, lambda original, *arguments, **keywords: -original(*arguments, **keywords))
    assert (scale(1), scale(1, 3), scale(x=1, plus=5)) == (-2, -3, -7)


@pytest.mark.parametrize(
    ("hook", "problem"),
    [(("A.scale", []), "not a function"), (("scale", ["y"]), "other parameters"), (("scale", [], ["max"]), "use max")],
)
def test_a_hook_that_has_changed_is_refused(framework, hook, problem):
    with pytest.raises(_hooks.UnexpectedHookError, match=problem):
        _hooks.find_function(importlib.import_module("a_framework"), *hook)
