"""Several devices and several processes give the one-device answer. So does a GPU, where there is one."""

import json
import os
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import DECAY, decay

import jaxgd

pytestmark = pytest.mark.slow

SCRIPT = """
import json, sys
import jax, numpy as np
if len(sys.argv) > 1:
    address, rank = f"127.0.0.1:{sys.argv[1]}", int(sys.argv[2])
    options = {"coordinator_bind_address": address, "cluster_detection_method": "deactivate"}
    jax.distributed.initialize(address, 2, rank, **options)
import jaxgd
random = np.random.default_rng(0)
x = np.linspace(0, 10, 20_001)
y = 3 * np.exp(-x / 2) + 1 + 0.1 * random.normal(size=len(x))
own = slice(None) if len(sys.argv) == 1 else [slice(300), slice(300, None)][rank]
fit = jaxgd.fit("a*exp(-x/tau) + c", x[own], y[own])
found = {"numbers": [*fit.params.values(), *fit.stderr.values(), fit.n, fit.r2], "device": fit.device}
if len(sys.argv) == 1:
    found["many"] = jaxgd.fit_many("a*x + b", x[:10], y[:-1].reshape(-1, 10)).params["a"].tolist()
else:
    try:
        jaxgd.fit(lambda x, a: a * (x - x.mean()), x[own], y[own])
    except jaxgd.InputError as error:
        found["refused"] = str(error)
print("RESULT", json.dumps(found))
"""


def launch(*arguments, devices=1):
    flags = {"XLA_FLAGS": f"--xla_force_host_platform_device_count={devices}", "JAX_PLATFORMS": "cpu"}
    return subprocess.Popen([sys.executable, "-c", SCRIPT, *arguments], env=os.environ | flags, stdout=subprocess.PIPE)


def result(process):
    try:
        return json.loads(process.communicate(timeout=240)[0].split(b"RESULT")[1].splitlines()[0])
    finally:
        process.kill()


@pytest.fixture
def data():
    x = np.linspace(0, 10, 20_001)
    return x, decay(x, 3, 2, 1) + 0.1 * np.random.default_rng(0).normal(size=len(x))


def numbers(data, device="cpu:0"):
    fit = jaxgd.fit(DECAY, *data, init={"a": 2, "tau": 1, "c": 0}, device=device)
    return [*fit.params.values(), *fit.stderr.values(), fit.n, fit.r2]


def test_four_devices_share_rows_starts_and_curves(data):
    found = result(launch(devices=4))
    assert found["device"] == "CPU × 4" and found["numbers"] == pytest.approx(numbers(data), rel=1e-9)
    assert found["many"] == pytest.approx(np.polyfit(data[0][:10], data[1][:-1].reshape(-1, 10).T, 1)[0])


def test_two_processes_each_give_their_own_rows(data):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    first, second = map(result, [launch(port, "0"), launch(port, "1")])
    assert first == second and "2 processes" in first["device"] and "mixes rows" in first["refused"]
    assert first["numbers"] == pytest.approx(numbers(data), rel=1e-9)


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="no GPU")
def test_the_gpu_agrees_with_the_cpu(data):
    assert numbers(data, "gpu") == pytest.approx(numbers(data), rel=1e-9)
    assert jaxgd.fit(DECAY, *data).device == jax.devices()[0].device_kind
