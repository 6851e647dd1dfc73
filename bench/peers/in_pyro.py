"""Pyro's SVI on a textbook ReLU model, with a traced ELBO and no validation."""

import time
import warnings
from itertools import pairwise

import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, JitTrace_ELBO
from pyro.infer.autoguide import AutoDiagonalNormal

from bench.networks import Network
from bench.peers.rate import Loop
from bench.tables import Table


def svi_steps(network: Network, table: Table) -> Loop:
    torch.set_num_threads(1)
    pyro.enable_validation(False)
    x, y = torch.tensor(table.x).float(), torch.tensor(table.y).float()

    def model() -> None:
        values = x
        for layer, (inputs, outputs) in enumerate(pairwise(network.widths)):
            unit = dist.Normal(0.0, 1.0)
            weight = pyro.sample(f"weight{layer}", unit.expand([outputs, inputs]).to_event(2))
            bias = pyro.sample(f"bias{layer}", unit.expand([outputs]).to_event(1))
            values = torch.addmm(bias, values.relu() if layer else values, weight.T)
        sigma = pyro.sample("sigma", dist.Uniform(0.0, 1.0))
        pyro.sample("y", dist.Normal(values[:, 0], sigma).to_event(1), obs=y)

    elbo = JitTrace_ELBO(ignore_jit_warnings=True)
    svi = SVI(model, AutoDiagonalNormal(model), pyro.optim.Adam({"lr": 0.01}), elbo)

    def advance() -> int:
        svi.step()
        return 1

    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for _ in range(5):  # TorchScript optimises a graph after its first calls
            advance()
    return Loop("Pyro", advance, time.perf_counter() - start)
