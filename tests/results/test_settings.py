import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepergcn.results.settings import extract_settings, find_axes, format_value, get_values, list_levels

SOFTMAX = {"model": "deepergcn", "aggregator": "softmax", "aggregator.t": 1.0}


@pytest.mark.parametrize(
    ("configs", "axes"),
    [
        ([{"depth": 3, "seed": 0}, {"depth": 3, "seed": 1}], []),
        ([SOFTMAX, {"model": "deepergcn", "aggregator": "max", "aggregator.t": None}], ["aggregator"]),
        ([SOFTMAX, SOFTMAX | {"aggregator.t": 0.1}], ["aggregator.t"]),
        (
            [SOFTMAX, SOFTMAX | {"aggregator.t": 0.1}, {"model": "deepergcn", "aggregator": "max"}],
            ["aggregator", "aggregator.t"],
        ),
        ([SOFTMAX | {"mlp_layers": 2}, {"model": "gcn"}], ["model"]),
        ([{"optimizer": o, "optimizer._target_": o.upper()} for o in ("adam", "sgd")], ["optimizer"]),
        ([{"residual": "res"}, {"residual": "reversible", "groups": 2}], ["residual"]),
        ([{"depth": 3, "width": 64}, {"depth": 14, "width": 32}], ["depth", "width"]),
        ([{"depth": 3}, {"depth": 14, "clip": 1.0}], ["depth", "clip"]),
        ([{"flag": True}, {"flag": 1}], ["flag"]),
        ([{"betas": [0.9, 0.99]}, {"betas": [0.9, 0.999]}], ["betas"]),
    ],
)
def test_axes(configs, axes):
    assert find_axes([extract_settings(config) for config in configs]) == axes


KEYS = st.sampled_from(["a", "a.x", "a.x.y", "b", "b.x", "c"])


@given(st.lists(st.dictionaries(KEYS, st.sampled_from([None, 1, 2, "u", "v"])), max_size=8))
def test_axes_identify_every_cell(configs):
    make_grid = [extract_settings(config) for config in configs]
    axes = find_axes(make_grid)
    assert len({get_values(s, axes) for s in make_grid}) == len({frozenset(s.items()) for s in make_grid})


def test_levels_come_in_natural_order():
    assert list_levels([{"depth": depth} for depth in (112, 3, 14)], "depth") == [3, 14, 112]
    assert list_levels([{"k": name} for name in ("dense", "res+", "plain")], "k") == [
        "plain",
        "res+",
        "dense",
    ]


def test_format_value_distinguishes_close_numbers_and_escapes_control_characters():
    assert [format_value(x) for x in (1.0, 1e-5, 0.10000001)] == ["1", "1e-05", "0.10000001"]
    assert format_value("é\x1b[2J\n") == r"é\x1b[2J\n"
