from itertools import product

import numpy as np
import pytest

from dntest.data.formats.thesaurus import read_thesaurus
from dntest.data.texts import TextModality, TokenizedText, as_batch
from dntest.methods.defences.wdr import wdr_features
from dntest.methods.explainers.word_occlusion import WordOcclusion
from dntest.methods.generators.search.distxplore import DistXplore
from dntest.methods.generators.search.fuzz import Fuzz
from dntest.methods.generators.search.text_mutation import TextMutator
from dntest.methods.generators.text.perturbations import Synonyms, Typos
from dntest.methods.generators.text.pwws import Pwws
from dntest.testing import run_method
from tests.reviews import reviews, save_synonyms
from tests.support import batches_of, fitted_context


def bag(**weights):
    return lambda texts: [[0, sum(weights.get(word, 0) for word in text.split())] for text in texts]


@pytest.fixture
def synonyms(tmp_path):
    return save_synonyms(tmp_path / "synonyms.csv")


def test_worked_reactions_and_map():
    texts, model = as_batch(["meh good so"]), bag(good=4, meh=-2)
    context = fitted_context(WordOcclusion(), texts, np.array([1]), model)
    assert wdr_features(texts, context)[0, :4].tolist() == [-2, 2, 4, 0]
    assert run_method(WordOcclusion(), texts, np.array([1]), model)[0, :4].tolist() == [0, 1, 0, 0]


def test_pwws_takes_the_best_of_all_single_swaps_and_stops_at_the_flip(tmp_path):
    (table := tmp_path / "table.csv").write_text("word,synonym\na,b\na,c\nd,e\nf,g\n")
    model, text = bag(a=3, b=2, c=-1, d=2, e=1, f=0.5), as_batch(["f d a"])
    swaps = [" ".join(words) for words in product("fg", "de", "abc") if sum(map(str.__ne__, words, "fda")) == 1]
    for changed, expected in ((0.1, min(swaps, key=lambda one: model([one])[0][1])), (1.0, "g e c")):
        assert run_method(Pwws(synonyms=str(table), changed=changed), text, np.array([1]), model).tolist() == [expected]
    flipped = run_method(Pwws(synonyms=str(table), changed=1.0), text, np.array([1]), bag(a=3, c=-4, d=2, e=1, f=0.5))
    assert flipped.tolist() == ["f d c"]


@pytest.mark.parametrize("seed", range(3))
def test_no_text_changes_more_words_than_its_cap_nor_anything_else(seed, synonyms):
    texts, labels = reviews(60, seed)
    mutator, random = TextMutator(0.2, read_thesaurus(synonyms)), np.random.default_rng(seed)
    mutants = mutator.start(texts)
    for _ in range(10):
        mutator.mutate(mutants, random)
    typos = run_method(Typos(changed=0.2), texts, labels, seed=seed)
    for made in (mutants["inputs"], typos, run_method(Synonyms(changed=0.2, synonyms=synonyms), texts, labels)):
        distances = TextModality().distance(made, texts, "l2")
        assert distances.min() > 0 and distances.max() == pytest.approx(2 / 11)
        assert all(
            TokenizedText(one).pieces[::2] == TokenizedText(text).pieces[::2]
            for one, text in zip(made, texts, strict=True)
        )


def test_a_text_with_nothing_to_change_is_unjudged(synonyms):
    searches = Fuzz(criterion="ngtc", budget=200), DistXplore(population=4, generations=1)
    for method in (Typos(), Synonyms(synonyms=synonyms), Pwws(synonyms=synonyms), *searches):
        batches = batches_of(method, as_batch(["a b", "?!", "great film"]), np.array([0, 0, 1]), bag(great=2))
        assert {row for batch in batches for row in batch.rejected} == {0, 1}


def test_wordnet_gives_single_words_in_the_words_own_case(tmp_path):
    for part in ("adj", "adv", "noun", "verb"):
        for kind in ("data", "index"):
            (tmp_path / f"{kind}.{part}").write_text("  1 A notice.\n")
    (tmp_path / "data.noun").write_text(
        "00000001 06 n 04 film 0 movie 0 moving_picture 0 Hollywood 0 000 | a gloss\n"
        "00000002 06 n 02 film 0 layer(a) 0 000 | a gloss\n00000003 06 n 02 in 0 inch 0 000 | a gloss\n"
    )
    (tmp_path / "index.noun").write_text("film n 2 1 @ 2 0 00000002 00000001\nin n 1 0 1 0 00000003\n")
    thesaurus = read_thesaurus(str(tmp_path))
    assert [thesaurus.of(word) for word in ("Film", "FILM", "in")] == [["Layer", "Movie"], ["LAYER", "MOVIE"], []]
