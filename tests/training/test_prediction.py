import csv
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score
from toy_runs import StopError, make_stop_callback, train_toy_run
from user_files import write_graph_tables

from deepergcn.data import EdgeTables, NpzGraphs, SmilesTable
from deepergcn.errors import UserError
from deepergcn.files import escape_spreadsheet_cell
from deepergcn.models import build_model
from deepergcn.training.prediction import predict_file

ODD_IDS = ["=1+1", "@SUM(A1)", "-5", "007", "a,b", "two\r=lines", "größe"]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """Two seeds of a regression on an .npz file, whose labels are far from unit scale."""
    run_directory = tmp_path_factory.mktemp("study")
    x = np.random.default_rng(0).normal(size=(150, 5, 3))
    ids = [*ODD_IDS, *(f"trial {number}" for number in range(len(ODD_IDS), 150))]
    np.savez(
        run_directory / "in.npz", x=x, adj=np.ones((5, 5)), y=1000 + 50 * x[..., 0].mean(axis=1), ids=ids
    )
    results = [
        train_toy_run(
            run_directory / f"seed{seed}", NpzGraphs(run_directory / "in.npz", seed=seed), seed=seed
        )[0]
        for seed in (0, 1)
    ]
    return run_directory, results


def test_moved_run_reproduces_its_test_score_in_original_units(study, tmp_path):
    run_directory, results = study
    shutil.copytree(run_directory / "seed0", tmp_path / "moved")
    predict_file([tmp_path / "moved"], run_directory / "in.npz", tmp_path / "new" / "out.csv")
    table = pd.read_csv(tmp_path / "new" / "out.csv")
    errors = (table["y_predicted"] - np.load(run_directory / "in.npz")["y"])[
        table["training_split"] == "test"
    ]
    assert np.sqrt((errors**2).mean()) == pytest.approx(results[0]["test"], rel=1e-5)


def test_node_table_reproduces_its_accuracy_with_class_names(tmp_path):
    x = np.random.default_rng(0).normal(size=(120, 3))
    names = [f"n{number}" for number in range(120)]
    nodes = pd.DataFrame(x, columns=list("abc")).assign(
        id=names, kind=np.array(["ant", "bee", "cat"])[x.argmax(1)]
    )
    nodes.to_csv(tmp_path / "nodes.csv", index=False)
    pd.DataFrame({"source": names[1:], "target": names[:-1]}).to_csv(tmp_path / "edges.csv", index=False)
    result, _ = train_toy_run(tmp_path / "run", EdgeTables(tmp_path, target="kind"))
    for _ in range(2):  # an earlier output beside the input may be replaced
        table = predict_file([tmp_path / "run"], tmp_path, tmp_path / "out.csv")
    assert list(table["id"]) == names
    correct = (table["kind_predicted"] == nodes["kind"])[table["training_split"] == "test"]
    assert correct.mean() == pytest.approx(result["test"])
    with pytest.raises(UserError, match="overwrite"):
        predict_file([tmp_path / "run"], tmp_path, tmp_path / "nodes.csv")


@pytest.mark.slow
def test_molecules_reproduce_their_roc_auc(tmp_path, real_data):
    pytest.importorskip("rdkit")
    path = real_data / "csv" / "BBBP.csv"
    model = {"node_encoder": "atom", "edge_encoder": "bond", "edge_dim": 3}
    result, _ = train_toy_run(tmp_path, SmilesTable(path, target="BBBP"), epochs=2, model=model)
    predict_file([tmp_path], path, tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert (len(table), table["BBBP_predicted"].isna().sum()) == (2050, 11)
    test = table[table["training_split"] == "test"]
    assert roc_auc_score(test["BBBP"], test["BBBP_probability_1"]) == pytest.approx(result["test"], abs=1e-3)


def test_seeds_give_mean_and_spread(study, tmp_path):
    run_directory, _ = study
    runs = [run_directory / "seed0", run_directory / "seed1"]
    single = np.stack(
        [predict_file([run], run_directory / "in.npz", tmp_path / "out.csv")["y_predicted"] for run in runs]
    )
    both = predict_file(runs, run_directory / "in.npz", tmp_path / "out.csv")
    np.testing.assert_allclose(both["y_predicted"], single.mean(axis=0))
    np.testing.assert_allclose(both["y_predicted_std"], single.std(axis=0, ddof=1))


def test_users_text_stays_text(study, tmp_path):
    run_directory, _ = study
    predict_file([run_directory / "seed0"], run_directory / "in.npz", tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        ids = [row["id"] for row in csv.DictReader(file)]
    assert ids[: len(ODD_IDS)] == ["'=1+1", "'@SUM(A1)", *ODD_IDS[2:]]
    assert len(ids) == 150
    assert [escape_spreadsheet_cell(cell) for cell in (" =1", "-1+1", "-1e-3", -1)] == [
        "' =1",
        "'-1+1",
        "-1e-3",
        -1,
    ]


def test_runs_that_are_not_seeds_of_one_cell_are_refused(study, tmp_path):
    run_directory, _ = study
    train_toy_run(tmp_path, NpzGraphs(run_directory / "in.npz"), seed=5, cell="other", epochs=1)
    for second, message in [
        (tmp_path, "more than the seed"),
        (run_directory / "seed0", "both seed 0"),
        (run_directory, "inside"),
    ]:
        with pytest.raises(UserError, match=message):
            predict_file([run_directory / "seed0", second], run_directory / "in.npz", tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()


def test_inputs_and_runs_are_never_overwritten(study, tmp_path):
    run_directory, _ = study
    (tmp_path / "link.csv").symlink_to(run_directory / "in.npz")
    for output in (run_directory / "in.npz", tmp_path / "link.csv", run_directory / "seed0" / "metrics.csv"):
        before = output.read_bytes()
        with pytest.raises(UserError, match="overwrite"):
            predict_file([run_directory / "seed0"], run_directory / "in.npz", output)
        assert output.read_bytes() == before


def test_no_path_leads_to_overwriting_an_input_or_the_training_table(tmp_path):
    x = np.random.default_rng(0).normal(size=40)
    # The label comes from earlier predictions, so the header alone does not show that this is training data.
    trained, new = (write_graph_tables(tmp_path, {"f": x + shift, "a_predicted": x > 0}) for shift in (0, 1))
    (trained / "nodes.csv").write_bytes((trained / "nodes.csv").read_bytes().replace(b"\n", b"\r\n"))
    train_toy_run(tmp_path / "run", EdgeTables(trained, target="a_predicted"), epochs=1)
    (tmp_path / "notes.csv").write_text("my,notes\n")
    for output in (
        new / "missing/../nodes.csv",
        trained / "nodes.csv",
        trained / "edges.csv",
        tmp_path / "notes.csv",
    ):
        before = output.resolve().read_bytes()
        with pytest.raises(UserError, match="overwrite"):
            predict_file([tmp_path / "run"], new, output)
        assert output.resolve().read_bytes() == before
    assert not (new / "missing").exists()


def test_a_corrupt_best_checkpoint_is_restored(study, tmp_path):
    run_directory, _ = study
    run = shutil.copytree(run_directory / "seed0", tmp_path / "run")
    expected = predict_file([run], run_directory / "in.npz", tmp_path / "out.csv")
    (run / "best.ckpt").write_bytes(bytes(100))
    pd.testing.assert_frame_equal(
        predict_file([run], run_directory / "in.npz", tmp_path / "out.csv"), expected
    )


def test_unfinished_run_is_named(study, tmp_path, caplog):
    run_directory, _ = study
    with pytest.raises(StopError):
        train_toy_run(
            tmp_path,
            NpzGraphs(run_directory / "in.npz"),
            checkpoint_seconds=0,
            on_epoch=make_stop_callback(0),
        )
    predict_file([tmp_path], run_directory / "in.npz", tmp_path / "out.csv")
    assert "has not finished" in caplog.text


def test_users_code_is_imported_only_on_request(study, tmp_path):
    run_directory, _ = study
    checkpoint = torch.load(run_directory / "seed0" / "best.ckpt", weights_only=True)
    model_config = checkpoint["blueprint"]
    torch.save(
        checkpoint | {"blueprint": model_config | {"aggr": [{"_target_": "this.s"}]}}, tmp_path / "best.ckpt"
    )
    with pytest.raises(UserError, match=r"this\.s.*--trust-code"):
        predict_file([tmp_path], run_directory / "in.npz", tmp_path / "out.csv")
    assert "this" not in sys.modules
    assert (
        len(
            predict_file(
                [tmp_path],
                run_directory / "in.npz",
                tmp_path / "out.csv",
                build=lambda _: build_model(model_config),
            )
        )
        == 150
    )
