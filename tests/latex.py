"""What the tests that compile LaTeX need."""

import shutil
import subprocess

import pytest


def lacking_for_latex():
    programs = [name for name in ("pdflatex", "bibtex", "pdftotext", "kpsewhich") if not shutil.which(name)]
    files = ("lmodern.sty", "booktabs.sty", "graphicx.sty")
    return programs or [name for name in files if subprocess.run(["kpsewhich", name], capture_output=True).returncode]


def require_latex():
    if lacking := lacking_for_latex():
        pytest.skip(f"needs {', '.join(lacking)}")
