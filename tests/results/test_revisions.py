"""Which stored runs a report pools, and which it sets apart."""

import pytest
from generated_studies import add_run

from deepergcn.results.revisions import FIXES, NUMERICS_REVISION
from deepergcn.results.study import load_study

GPU, CPU = {"hardware": {"gpu": "H100"}}, {"hardware": {"cpu": "EPYC"}}
WHOLE_GRAPH = {"data.parts": 1, "data.eval_parts": 1}
CUSTOM = {"model": "mine", "model._target_": "mine.Layer"}
CLIPPED = {"link_layers": 2, "trainer.gradient_clip_val": 1.0}


def get_seeds_by_ranking(study_directory):
    rankings = load_study(study_directory).rankings
    return [[[run.seed for run in cell.runs] for cell in ranking.cells] for ranking in rankings]


def test_revision_is_that_of_the_last_fix():
    assert max(fix.revision for fix in FIXES) == NUMERICS_REVISION


@pytest.mark.parametrize(
    ("settings", "traits", "fields", "is_outdated"),
    [
        ({}, [], GPU, False),
        ({"norm": "instance"}, [], CPU, True),
        ({"trainer.limit_val_batches": 1}, [], CPU, True),
        ({"trainer.limit_train_batches": 1}, [], CPU, False),
        (WHOLE_GRAPH, ["edge_features", "full_batch"], GPU, True),
        (WHOLE_GRAPH, ["edge_weights", "full_batch"], GPU, True),
        (WHOLE_GRAPH, ["edge_features", "full_batch"], {"status": "unfinished"}, True),
        (WHOLE_GRAPH, ["edge_features", "full_batch"], CPU, False),
        (WHOLE_GRAPH, ["full_batch"], GPU, False),
        (WHOLE_GRAPH | {"model": "gcn"}, ["edge_features", "full_batch"], GPU, False),
        (WHOLE_GRAPH | {"data.parts": 4}, ["edge_features"], GPU, False),
        ({"pooling": "mean"}, ["edge_features"], GPU, False),
        ({"model": "gcn"}, ["edge_weights", "signed_weights"], CPU, True),
        ({"model": "gcn"}, ["edge_weights"], CPU, False),
        ({}, ["edge_weights", "signed_weights"], CPU, False),
        (CUSTOM, [], CPU, False),
        (CUSTOM, ["edge_features"], CPU, True),
        (CUSTOM, ["layer_takes_batch"], CPU, True),
        (CUSTOM | {"residual": "reversible"}, [], CPU, True),
        ({"residual": "reversible"}, [], CPU, False),
        (CLIPPED, ["node_embedding", "full_batch"], CPU, True),
        (CLIPPED, ["full_batch"], CPU, False),
        ({"link_layers": 2}, ["node_embedding", "full_batch"], CPU, False),
    ],
)
def test_only_affected_runs_are_kept_from_new_ones(tmp_path, settings, traits, fields, is_outdated):
    add_run(tmp_path, settings | {"seed": 0}, **fields)
    add_run(tmp_path, settings | {"seed": 1}, numerics_revision=2, traits=traits, **GPU)
    assert get_seeds_by_ranking(tmp_path) == ([[[1]], [[0]]] if is_outdated else [[[0, 1]]])


@pytest.mark.parametrize(
    "settings",
    [WHOLE_GRAPH | {"edge_encoder": "linear"}, CUSTOM | {"data": "smiles"}, CLIPPED | {"data": "ogbl-ddi"}],
)
def test_outdated_runs_are_recognised_from_their_config_alone(tmp_path, settings):
    add_run(tmp_path, settings, **GPU)
    (ranking,) = load_study(tmp_path).rankings
    assert ranking.title.endswith("outdated runs") and len(ranking.missing_fixes) == 1


def test_two_readings_of_one_file_are_never_pooled(tmp_path):
    add_run(tmp_path, {"seed": 0}, data_fingerprint="aa")
    add_run(tmp_path, {"seed": 1}, data_fingerprint="bb", numerics_revision=2, traits=[])
    titles = [ranking.title for ranking in load_study(tmp_path).rankings]
    assert titles == ["toy, content aa as an earlier release read it", "toy, content bb"]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"trainer": "cpu"}, {"trainer": "default"}),
        ({"trainer.accelerator": "gpu"}, {"trainer.accelerator": "cuda"}),
        ({"trainer": "ddp", "trainer.sync_batchnorm": False}, {"trainer": "default"}),
        ({"callbacks": "none"}, {"callbacks": "default", "callbacks.patience": None}),
        ({"data.directed": False}, {"data.directed": "auto", "data.new_option": 1}),
    ],
)
def test_equivalent_configs_are_one_cell(tmp_path, first, second):
    add_run(tmp_path, first | {"seed": 0})
    add_run(tmp_path, second | {"seed": 1})
    assert get_seeds_by_ranking(tmp_path) == [[[0, 1]]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (CUSTOM, CUSTOM | {"model.norm": None}),
        ({"trainer.limit_train_batches": 1}, {"trainer.limit_train_batches": 1.0}),
        ({"data.batch_size": 8}, {"data.batch_size": 16}),
    ],
)
def test_different_experiments_are_two_cells(tmp_path, first, second):
    add_run(tmp_path, first | {"seed": 0})
    add_run(tmp_path, second | {"seed": 1})
    assert get_seeds_by_ranking(tmp_path) == [[[0], [1]]]
