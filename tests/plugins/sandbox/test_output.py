from hypothesis import given, settings
from hypothesis import strategies as st

from onhand_plugins.sandbox.output import Capture


@settings(derandomize=True, max_examples=400, deadline=None)
@given(
    sizes=st.lists(st.integers(1, 30), max_size=8),
    kept=st.integers(1, 40),
    limit=st.none() | st.integers(1, 50),
    since=st.integers(0, 100),
)
def test_capture_gives_a_true_start_and_end_and_counts_the_rest(sizes, kept, limit, since):
    whole, capture = "", Capture(kept)
    for size in sizes:
        chunk = "".join(chr(0x4E00 + len(whole) + n) for n in range(size))
        capture.add(chunk)
        whole += chunk
    wanted = whole[since:]

    text, omitted = capture.read(since, limit)

    start, _, end = text.partition(f"\n[{omitted:,} characters left out]\n")
    assert wanted.startswith(start)
    assert wanted.endswith(end)
    assert len(start) + omitted + len(end) == len(wanted)
    assert len(start) + len(end) == min(len(wanted), kept, limit or kept)
