"""Scoring from a query: histories in batches, at evaluation, and for visitors. All data are synthetic."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

import recbole_mm
from dataset_converters.folder import RawDataset, write_folder
from recbole_mm.blocks import layers, losses
from recbole_mm.blocks.histories import Histories, Query

N_ITEMS, STEPS, START = 40, 8, 1.7e9
IN_TIME = {"eval_args": {"order": "TO", "split": {"LS": "valid_and_test"}}, "topk": [1], "valid_metric": "Recall@1"}


class LastItem(recbole_mm.HistoryRecommender):
    def __init__(self, config, dataset):
        super().__init__(config, dataset)
        self.sources, self.targets = (layers.table(self.n_items, 32) for _ in range(2))

    def item_vectors(self):
        return self.targets

    def query_vectors(self, query, items):
        return self.sources.index_select(0, query.items[:, -1])

    def loss(self, batch):
        users = self.query_vectors(batch.query, self.targets)
        return losses.bpr(users, *self.targets.index_select(0, batch.items).chunk(2))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(recbole_mm.registry, "_registered", {"LastItem": LastItem})


@pytest.fixture(scope="module")
def walks(tmp_path_factory):
    """Each user takes the items in a ring, a second apart. The rows are shuffled."""
    rows = [(f"u{user}", str((user + step) % N_ITEMS), START + step) for user in range(200) for step in range(STEPS)]
    frame = pd.DataFrame(rows, columns=["user_id", "item_id", "timestamp"]).sample(frac=1, random_state=0)
    folder = tmp_path_factory.mktemp("data") / "walks"
    write_folder(RawDataset("synthetic: walks", frame), folder)
    return folder


@given(st.lists(st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(1, 5)), min_size=1), st.integers(1, 6))
def test_a_query_holds_the_latest_events_in_time_order(events, length):
    users, items, times = torch.tensor(events).T
    query = Histories.of(users, items, times.double(), 5).query(torch.arange(5), length)
    for user in range(5):
        own = sorted((event[1:] for event in events if event[0] == user), key=lambda event: event[1])
        expected = ([(0, 0)] * length + own)[-length:]
        assert list(zip(query.items[user].tolist(), query.times[user].tolist(), strict=True)) == expected


def test_a_batch_carries_the_events_before_each_positive(build, walks):
    model, batches = build("LastItem", walks, history_length=3, **IN_TIME)
    model.loss = lambda batch: batch
    batch, dataset = model.calculate_loss(next(iter(batches))), batches.dataset
    for user, positive, items, times in zip(batch.users, batch.positives, *batch.query[1:], strict=True):
        first = int(dataset.user_ids[user - 1][1:])
        steps = range((int(dataset.item_ids[positive - 1]) - first) % N_ITEMS)[-3:]
        assert [int(dataset.item_ids[item - 1]) for item in items if item] == [(first + n) % N_ITEMS for n in steps]
        assert times[items > 0].tolist() == [START + step for step in steps]


def test_the_test_is_queried_with_the_validation_events_too(train, walks):
    result = train("LastItem", walks, epochs=40, eval_step=20, learning_rate=0.05, **IN_TIME)
    assert min(result.valid["recall@1"], result.test["recall@1"]) > 0.9
    assert recbole_mm.Recommender(result.folder, as_tested=True).recommend("u3", 1)[0].item_id == str(3 + STEPS - 1)


def test_a_history_model_scores_a_visitor_as_it_does_a_user_with_that_history(build, walks):
    model, _ = build("LastItem", walks, **IN_TIME)
    query = model.train_events.query(torch.arange(1, 9, device=model.device), 5)
    assert_close(model.score_query(query._replace(users=query.users * 0)), model.as_scorer().scores(np.arange(1, 9)))


def test_a_table_model_answers_a_query_as_its_stored_run_does(train, build):
    run, (model, batches) = train("FREEDOM", use_gpu=False).folder, build("FREEDOM", use_gpu=False)
    model.load_state_dict(recbole_mm.training.checkpoint.load(run / "best.pt")["state_dict"])
    stored, ids = recbole_mm.Recommender(run), batches.dataset.item_ids
    scores = model.score_query(Query(torch.tensor([3, 0]), torch.tensor([[0, 0, 0], [0, 5, 9]]), torch.zeros(2, 3)))
    lists = stored.recommend(batches.dataset.user_ids[2]), stored.for_history([ids[4], ids[8]])
    for row, items in zip(scores, lists, strict=True):
        assert [float(row[ids.index(item) + 1]) for item, _ in items] == pytest.approx([s for _, s in items], abs=1e-5)
