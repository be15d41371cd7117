from collections import Counter

from captcha_server.challenges.counters import _next_batch


def test_a_backlog_is_written_oldest_first_in_runs_of_neighbouring_rows():
    scattered = Counter({number * 7919 % 20_000: 1 + number % 3 for number in range(10_000)})
    batch = _next_batch(scattered)
    assert 500 <= len(batch) < 600
    assert batch.items() <= scattered.items()
    assert set(list(scattered)[:10]) <= set(batch)
    assert len({row // 64 for row in batch}) < 20


def test_other_counts_are_written_oldest_first():
    assert list(_next_batch({("key", number): 1 for number in range(600)})) == [
        ("key", n) for n in range(500)
    ]
