"""A fit neither disturbs other threads and processes nor is disturbed by them."""

import os
import threading
import time
import warnings

import numpy as np
import pytest
from test_surroundings import run

import jaxgd
from jaxgd.errors import silenced
from jaxgd.model.python.watchdog import TimedOut, call_within
from jaxgd.runtime import disk_cache

pytestmark = pytest.mark.slow

SLOPE = "print(round(jaxgd.fit(model, [0, 1, 2, 3], [1, 3, 5, 7], init={'a': 1, 'b': 0}).params['a'], 6))"
LATE = f"""
import threading, jaxgd
jaxgd.fit
def late():
    threading.main_thread().join()
    for model in "a*x + b", lambda x, a, b: float(a) * x + b:
        {SLOPE}
threading.Thread(target=late).start()
"""
FORKED_EARLY = f"""
import os, jaxgd
jaxgd.fit
if not os.fork():
    model = "a*x + b"
    {SLOPE}
else:
    os.wait()
"""
COUNTED = """
import jax, jaxgd, numpy as np
events = []
jax.monitoring.register_event_duration_secs_listener(lambda event, seconds, **_: events.append(event))
x = np.arange(1.0, 9)
jaxgd.fit("a*voigt(x, 1, 4, 1, 1) + b*j0(x)", x, np.sin(x))
print(sum(event.endswith("backend_compile_duration") for event in events))
"""


def test_a_thread_can_fit_after_the_main_one_has_ended():
    assert run(LATE).split() == ["2.0", "2.0"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="no fork")
def test_a_process_forked_before_any_fit_can_fit_with_plain_jax():
    assert run(FORKED_EARLY, JAXGD_PLAIN_JAX="1").split() == ["2.0"]


def test_code_with_special_functions_is_kept_for_runs_with_the_same_settings(tmp_path):
    def compilations(**environment):
        return int(run(COUNTED, XDG_CACHE_HOME=str(tmp_path), **environment))

    assert compilations(JAX_DISABLE_MOST_OPTIMIZATIONS="1") == compilations() > compilations() == 0


def test_a_failed_write_to_the_cache_leaves_nothing(tmp_path):
    (tmp_path / "entry").mkdir()
    disk_cache.write(tmp_path / "entry", b"code")
    assert os.listdir(tmp_path) == ["entry"]


def spin(seconds):
    began = time.thread_time()
    while time.thread_time() - began < seconds:
        pass


@pytest.mark.skipif(not hasattr(time, "pthread_getcpuclockid"), reason="no clock for a thread")
def test_a_call_is_charged_only_for_its_own_thread():
    def waiting():
        (other := threading.Thread(target=spin, args=(0.3,))).start()
        while other.is_alive():
            time.sleep(0.01)
        return "done"

    assert call_within(0.1, waiting) == "done"
    with pytest.raises(TimedOut):
        call_within(0.1, spin, 60)


def test_silencing_one_thread_leaves_the_warnings_of_another():
    with warnings.catch_warnings(record=True, action="always") as caught, silenced():
        warnings.warn("this thread", stacklevel=1)
        (other := threading.Thread(target=warnings.warn, args=("another",))).start()
        other.join()
    assert [str(each.message) for each in caught] == ["another"]


def test_a_label_cannot_steer_the_terminal_through_a_warning():
    with pytest.warns(jaxgd.FitWarning, match=r"\\x07"):
        jaxgd.fit_many("a*x + b", np.arange(5.0), np.arange(5.0), by=["ok"] * 4 + ["bell\x07"])
