"""The page on the studies shows what their result files hold."""

import shutil

from benchmarks.papers import records, tables
from benchmarks.papers.tables.cells import mean_and_span, select


def test_the_page_holds_every_table_as_the_results_give_it():
    page = tables.PAGE.read_text()
    assert sorted(tables.PLACE.findall(page)) == sorted(tables.TABLES)
    assert page == tables.filled(page), "Run `python -m benchmarks.papers.tables`."


def test_a_new_run_replaces_its_own_seed_alone(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "FOLDER", tmp_path)
    for seed, score in ((0, 0.9), (1, 0.4), (0, 0.2)):
        records.record(
            "study", seed, [("scores", {"name": "a", "score": score}), ("scores", {"name": "b", "score": 1})]
        )
    assert mean_and_span(select("study", "scores", name="a")["score"], ".1f") == "0.3 [0.2 to 0.4]"


def test_a_changed_result_changes_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "FOLDER", shutil.copytree(records.FOLDER, tmp_path / "results"))
    measured = [("mnist", {"score": "vae", "auroc": 0.5, "f1": 0.5})]
    records.record("vae", 0, measured)
    assert tables.TABLES["vae_mnist"]() not in tables.PAGE.read_text()
