import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics as sklearn

from dntest.core.errors import DntestError
from dntest.tasks import Classification

NAMES = list("abcdefg")


def sample(classes, size=300):
    """Logits with many ties, and labels of which the last class is rare."""
    random = np.random.default_rng(classes)
    labels = np.minimum(random.integers(classes, size=size), random.integers(2 * classes, size=size))
    logits = random.normal(size=(40, classes))[random.integers(40, size=size)] + 1.5 * np.eye(classes)[labels]
    return np.round(logits, 3).astype(np.float32), labels


def values(task, outputs, labels):
    found = {}
    for name, metric in task.define_metrics().items():
        statistics = metric.statistics(outputs, labels).astype(float)
        found[name] = metric.value(
            statistics[labels == metric.label] if name == "recall" and task.positive else statistics
        )
    return found


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_the_means_over_classes_equal_scikit_learns(classes):
    outputs, labels = sample(classes)
    probabilities, predictions = softmax(outputs.astype(float), axis=1), outputs.argmax(axis=1)
    expected = {
        "precision": sklearn.precision_score(labels, predictions, average="macro"),
        "recall": sklearn.recall_score(labels, predictions, average="macro"),
        "f1": sklearn.f1_score(labels, predictions, average="macro"),
        "auroc": sklearn.roc_auc_score(np.eye(classes)[labels], probabilities),
        "average_precision": sklearn.average_precision_score(np.eye(classes)[labels], probabilities),
        "log_loss": sklearn.log_loss(labels, probabilities),
    }
    if classes > 5:
        expected["top5_accuracy"] = sklearn.top_k_accuracy_score(labels, probabilities, k=5)
    found = values(Classification().for_model(NAMES[:classes]), outputs, labels)
    del found["ece"]
    assert found == pytest.approx(expected)


@pytest.mark.parametrize("classes", [2, 4])
@pytest.mark.parametrize("positive", [0, 1])
@pytest.mark.parametrize("threshold", [0.2, 0.7])
def test_a_positive_class_with_a_threshold_equals_scikit_learns(classes, positive, threshold):
    outputs, labels = sample(classes)
    task = Classification(positive=NAMES[positive].upper(), threshold=threshold).for_model(NAMES[:classes])
    scores, truth = softmax(outputs.astype(float), axis=1)[:, positive], labels == positive
    assert np.array_equal(task.predictions(outputs) == positive, scores >= threshold)
    expected = {
        "precision": sklearn.precision_score(truth, scores >= threshold),
        "recall": sklearn.recall_score(truth, scores >= threshold),
        "f1": sklearn.f1_score(truth, scores >= threshold),
        "auroc": sklearn.roc_auc_score(truth, scores),
        "average_precision": sklearn.average_precision_score(truth, scores),
    }
    found = values(task, outputs, labels)
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_class_that_is_never_predicted_or_never_occurs_counts_as_in_scikit_learn():
    labels, predictions = np.array([0, 0, 1, 1, 2]), np.array([0, 3, 1, 0, 1])
    found = values(Classification().for_model(NAMES[:5]), np.eye(5, dtype=np.float32)[predictions], labels)
    expected = sklearn.precision_recall_fscore_support(labels, predictions, average="macro", zero_division=0)
    assert [found["precision"], found["recall"], found["f1"]] == pytest.approx(expected[:3])


def test_each_class_has_its_own_value():
    outputs, labels = sample(3)
    metrics = Classification().for_model(NAMES[:3]).define_metrics()
    for name, expected in (
        ("f1", sklearn.f1_score(labels, outputs.argmax(axis=1), average=None)),
        ("auroc", sklearn.roc_auc_score(np.eye(3)[labels], softmax(outputs.astype(float), axis=1), average=None)),
    ):
        statistics = metrics[name].statistics(outputs, labels).astype(float)
        assert [metrics[name].of_class(one).value(statistics) for one in range(3)] == pytest.approx(expected)


def test_ece_by_hand():
    # Two cases at 0.9 of which one is right, and two at 0.55 of which both are.
    outputs = np.log([[0.9, 0.1], [0.1, 0.9], [0.55, 0.45], [0.45, 0.55]])
    found = values(Classification().for_model(NAMES[:2]), outputs, np.array([0, 0, 0, 1]))
    assert found["ece"] == pytest.approx((0.4 + 0.45) / 2)


def test_very_confident_cases_keep_their_order():
    outputs = np.array([[0, 50], [0, 60], [0, 70], [0, 80]], dtype=np.float32)
    assert values(Classification(positive="b").for_model(NAMES[:2]), outputs, np.array([0, 0, 1, 1]))["auroc"] == 1


def test_what_is_undefined_has_no_value():
    never_b = np.array([[1, 0], [2, 0]], dtype=np.float32)
    found = values(Classification(positive="b").for_model(NAMES[:2]), never_b, np.array([0, 0]))
    assert [found[name] for name in ("precision", "recall", "f1", "auroc", "average_precision")] == [None] * 5


def test_a_model_that_never_predicts_the_positive_class_has_a_precision_of_zero():
    never_b = np.array([[1, 0], [2, 0]], dtype=np.float32)
    found = values(Classification(positive="b").for_model(NAMES[:2]), never_b, np.array([0, 1]))
    assert found["precision"] == found["f1"] == 0


def test_a_probability_at_the_threshold_is_positive_and_is_the_confidence():
    task, outputs = Classification(positive="b", threshold=0.3).for_model(NAMES[:2]), np.log(np.float32([[0.7, 0.3]]))
    assert task.predictions(outputs) == [1] and task.confidence(outputs) == pytest.approx([0.3])


def test_the_runner_up_is_the_class_nearest_to_being_predicted():
    task = Classification(positive="c", threshold=0.1).for_model(NAMES[:3])
    assert task.gradients.runners_up(np.log([[0.6, 0.31, 0.09]]), np.array([0]), 2).tolist() == [[2, 1]]


def test_an_unknown_positive_class_is_refused():
    with pytest.raises(DntestError, match="Did you mean 'defect'"):
        Classification(positive="defects").for_model(["defect", "ok"])
