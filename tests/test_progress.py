from itertools import count

from dntest.core import console


def test_a_log_gets_the_progress_and_the_time_left_now_and_then(monkeypatch, capsys):
    monkeypatch.setattr(console, "monotonic", count(step=console.SECONDS_BETWEEN_LINES / 2).__next__)
    assert list(console.track(range(10), "Predicting")) == list(range(10))
    lines = capsys.readouterr().err.splitlines()
    left = console.format_duration(4 * console.SECONDS_BETWEEN_LINES)
    assert lines[0] == f"Predicting: 20% done, about {left} left" and len(lines) == 4
