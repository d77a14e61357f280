import shutil
import subprocess

import numpy as np
import pytest
from matplotlib import colors
from scipy.spatial import distance

from analysis.figures import style, values
from analysis.figures.palette import Palette
from analysis.reporting.gallery import figures_of
from analysis.runs.tasks import load_results
from tests.analysis.simulated import with_lengths, write_run


def test_a_points_label_keeps_off_the_line_through_it():
    """Labels go up and to the right if they can, and that is where this line goes."""
    with style.styled():
        _, (axes,) = style.panels(1, 1, 3.4)
        axes.plot([0, 1], [0.35, 0.65])
        axes.set(xlim=(0, 1), ylim=(0, 1))
        assert style.annotate(axes, [(0.5, 0.5, "a rather long label")], np.array([[0.5, 0.5]])) == 1
    (label,) = axes.texts
    assert label.get_position() == (-9, 6) and label.get_horizontalalignment() == "right"


@pytest.fixture
def two_models(tmp_path):
    """The human texts have 20 tokens in the run with a grid, and 40 in the other."""
    grid = {f"t({t})": {"family": "t", "heat": t} for t in (1, 2)}
    runs = []
    for name, human, cells in (("grid", 20, grid), ("pair", 40, {f"k({k})": {"family": "k", "k": k} for k in (1, 2)})):
        rows = with_lengths({"human": [human] * 4} | dict.fromkeys(cells, (8, 9, 10, 11)))
        runs.append(write_run(tmp_path / name, rows.assign(model=f"model of {name}"), ["length"], cells))
    results = load_results(runs)[""]
    return results, Palette([results])


def test_in_a_figure_a_run_stands_for_its_only_model(two_models):
    ((_, figure, _),) = values.by_cell(*two_models)
    assert [text.get_text() for text in figure.axes[0].get_yticklabels()][2:4] == ["grid, t(2)", "pair, human"]


def test_a_curve_has_the_human_line_of_its_own_run_alone(two_models):
    figure = next(values.curves(*two_models)).figure
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["grid, t", "human"]
    assert [line.get_ydata()[0] for line in figure.axes[0].lines if len(line.get_ydata()) > 1] == [9.5, 20]


def test_the_lightest_shade_of_each_family_shows_on_white(tmp_path):
    """By the contrast ratio of the Web Content Accessibility Guidelines."""
    cells = {f"{family}{shade}": {"family": family} for family in "abcdefghi" for shade in (1, 2)}
    run = write_run(tmp_path / "run", with_lengths(dict.fromkeys(cells, (1, 2))), ["length"], cells)
    palette = Palette(load_results(run).values())
    channels = np.array([colors.to_rgb(palette.colour(strategy)) for strategy in cells])
    luminance = ((channels + 0.055) / 1.055) ** 2.4 @ [0.2126, 0.7152, 0.0722]
    assert (1.05 / (luminance + 0.05)).min() > 1.4


def test_the_cells_of_a_grid_are_told_apart(tmp_path):
    cells = {f"s{number}": {"family": "grid"} for number in range(9)}
    palette = Palette(
        load_results(
            write_run(tmp_path / "run", with_lengths(dict.fromkeys(cells, (1, 2))), ["length"], cells)
        ).values()
    )
    channels = np.array([colors.to_rgb(palette.colour(strategy)) for strategy in cells])
    assert distance.pdist(channels).min() > 0.25


def test_two_runs_have_their_own_marks_and_panels_on_shared_scales(tmp_path):
    cells = {f"g{t}{p}": {"family": "g", "temperature": t, "top_p": p} for t in (1, 2) for p in (1, 2)}
    runs = []
    for name, step in (("small", 1), ("large", 5)):
        rows = with_lengths({label: range(2 + n * step, 10 + n * step) for n, label in enumerate(cells)})
        rows = rows.assign(model=f"{name} model", logprobs=rows.tokens.map(lambda ids: [-len(ids) / 9]))
        runs.append(write_run(tmp_path / name, rows, ["perplexity", "distinct_1"], cells))
    results = load_results(runs)[""]
    figures = {x.name: x for group in list(figures_of(results, Palette([results])).values())[:4] for x in group}
    assert len({line.get_marker() for line in figures["values"].figure.axes[0].lines} - {"None"}) == 2
    first, second = (figures[f"heat-map-{n}"].figure for n in (1, 2))
    assert first.axes[0].collections[0].get_clim() == second.axes[0].collections[0].get_clim()
    assert "small model" in first.get_suptitle() and "large model" in second.get_suptitle()
    left, right = figures["frontier"].figure.axes
    assert [left.get_title(), right.get_title()] == ["small, small model", "large, large model"]
    assert left.get_ylim() == right.get_ylim() and "lower is likelier" in left.get_ylabel()
    assert "in its panel" in figures["frontier"].caption


@pytest.mark.figure_files
def test_chinese_is_drawn_where_the_system_has_a_font():
    if not (shutil.which("fc-list") and subprocess.run(["fc-list", ":lang=zh-cn"], capture_output=True).stdout):
        pytest.skip("needs a Chinese font")

    def drawn(text):
        with style.styled():
            figure, (axes,) = style.panels(1, 1, 1)
            axes.set_title(text)
            return style.files(figure)["png"]

    assert drawn("你好") != drawn("世界")  # a missing letter is a box, the same for all
