import subprocess
import sys

IMPORT_EVERY_MODULE = """
import importlib, pkgutil, sys, analysis
for module in pkgutil.walk_packages(analysis.__path__, "analysis."):
    importlib.import_module(module.name)
print(*sys.modules)
"""


def test_analysis_imports_without_jax():
    """The package imports its modules lazily, so importing it alone would show nothing."""
    imported = set(subprocess.check_output([sys.executable, "-c", IMPORT_EVERY_MODULE], text=True).split())
    assert "analysis.reporting.page" in imported and "jax" not in imported
