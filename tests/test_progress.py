import time

from arckit.support.progress import progress_bar


def test_the_rate_of_a_resumed_job_counts_only_its_new_work(capsys, monkeypatch):
    monkeypatch.setattr("arckit.support.progress.on_terminal", lambda: True)
    with progress_bar("training", 2000, "step", layout="{n} at {rate}") as show:
        time.sleep(0.2)
        show(1001, "")
    done, rate = capsys.readouterr().err.split("\r")[1].split(" at ")
    assert done == "1001"
    assert float(rate) <= 1 / 0.2
