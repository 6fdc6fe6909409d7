import numpy as np
import pytest

from dntest.data.images import ImageModality
from dntest.methods.generators.search.fuzz import Fuzz
from dntest.methods.generators.search.mutation import AFFINE, OPERATORS, UNCHANGED, ImageMutator
from dntest.methods.generators.search.seed_queues import QUEUES, DeepTest, Entry
from tests.support import batches_of


def test_worked_limits():
    allows = ImageMutator(ImageModality(shape=(28, 28, 1)), OPERATORS, 0.02, 0.2).allows
    assert allows(np.array([14, 15, 784, 784]), np.float32([255, 255, 50, 51]) / 255).tolist() == [
        True,
        False,
        True,
        False,
    ]


@pytest.mark.parametrize("seed", range(6))
def test_no_mutant_breaks_its_constraint(seed, test):
    """Kept by a ledger of the test's own, from the images alone."""
    random = np.random.default_rng(seed)
    starts = test.pixels[:60] if seed % 2 else np.float32(random.integers(256, size=(60, 17, 23, 3))) / 255
    mutator = ImageMutator(ImageModality(shape=starts.shape[1:]), OPERATORS, 0.02, 0.2)
    mutants, anchors = mutator.start(starts), np.rint(255 * starts)
    moves, changed, largest, used = *np.zeros((3, 60)), set()
    for _ in range(12):
        before = np.rint(255 * mutants["inputs"])
        mutator.mutate(mutants, random)
        used |= set(mutants["operator"]) - {UNCHANGED}
        for at, now in enumerate(np.rint(255 * mutants["inputs"])):
            if affine := 0 <= mutants["operator"][at] < len(AFFINE):
                spent, anchors[at] = np.abs(before[at] - anchors[at]), now
                changed[at], largest[at] = (spent > 0).sum(), spent.max()
            moves[at], change = moves[at] + affine, np.abs(now - anchors[at])
            assert changed[at] + (change > 0).sum() < 0.02 * now.size or max(largest[at], change.max()) < 51
    assert moves.max() == 1 and len(used) >= 7


def fuzzed(test, lenet_file, keeps=None, **settings):
    guide = {"guide": {"filter": "judge"}} if keeps else {}
    filters = {"judge": (lambda inputs: 1.0 - keeps(inputs), 0.5)} if keeps else None
    batches = batches_of(Fuzz(budget=1010, **guide, **settings), *test.first(40), lenet_file, filters=filters)
    return np.concatenate([batch.inputs for batch in batches]), batches


@pytest.mark.parametrize("queue", QUEUES)
def test_it_spends_its_budget_and_yields_distinct_errors_with_their_chains(queue, test, lenet, lenet_file):
    finds, (*batches, last) = fuzzed(test, lenet_file, queue=queue, entries=5)
    sources = np.concatenate([batch.source for batch in batches])
    assert last.notes["mutants"] == 1010 and 0 < last.notes["queued"] < 1010
    assert len(np.unique(finds, axis=0)) == len(finds) > 10
    assert (np.argmax(lenet(finds), axis=1) != test.y[sources]).all()
    chains = [chain.split() for batch in batches for chain in batch.columns["mutations"]]
    assert all(chain and set(chain) <= set(OPERATORS) and sum(one in AFFINE for one in chain) <= 1 for chain in chains)
    assert max(map(len, chains)) > 1


def test_a_filter_that_keeps_everything_reproduces_the_unguided_run(test, lenet_file):
    plain, guided = (fuzzed(test, lenet_file, keeps) for keeps in (None, lambda inputs: np.ones(len(inputs))))
    assert len(plain[0]) and np.array_equal(plain[0], guided[0]) and plain[1][-1].notes == guided[1][-1].notes


def test_a_rejected_mutant_is_no_find_and_uses_up_no_coverage(test, lenet_file):
    finds, batches = fuzzed(test, lenet_file, lambda inputs: np.zeros(len(inputs)))
    start = batches_of(
        Fuzz(budget=1, guide={"filter": "no"}), *test.first(40), lenet_file, filters={"no": (lambda one: np.ones(1), 0)}
    )
    assert not len(finds) and batches[-1].notes["queued"] == 0
    assert batches[-1].notes["coverage"] == start[-1].notes["coverage"]
    assert len(batches[-1].rejected) == 40


def test_deeptest_takes_the_newest_and_starts_over():
    first, second, third = (Entry(np.zeros(1), at) for at in range(3))
    queue = DeepTest([first, second], np.random.default_rng(0))
    assert queue.take(1) == [second]
    queue.add([third])
    assert [*queue.take(1), *queue.take(1), *queue.take(1)] == [third, first, second]
