"""NumPyro and BlackJAX. Each loop is compiled whole, with no progress bar and no Python inside."""

from collections.abc import Callable
from typing import Any

import blackjax
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer import NUTS, SVI, Trace_ELBO
from numpyro.infer.autoguide import AutoDiagonalNormal

from bench.peers.density import Compiled, Density, Params
from bench.peers.rate import Loop
from bench.tables import Array

key_of = jax.random.PRNGKey


def looped(peer: str, step: Callable[[Any], tuple[Any, Any]], state: Any, length: int) -> Loop:
    """`step` gives the next state, and the units of work that it took."""
    scan = Compiled(lambda s: jax.lax.scan(lambda s, _: step(s), s, length=length), state)

    def advance() -> int:
        nonlocal state
        state, work = scan(state)
        return int(np.sum(work))

    advance()
    return Loop(peer, advance, scan.compile_seconds)


def nuts_gradients(density: Density, max_tree_depth: int) -> Loop:
    """A step so short that every tree is full spreads the cost of a draw as thinly as can be."""
    kernel = NUTS(
        potential_fn=density.potential,
        step_size=1e-6,
        adapt_step_size=False,
        adapt_mass_matrix=False,
        max_tree_depth=max_tree_depth,
    )

    def step(state: Any) -> tuple[Any, Any]:
        state = kernel.sample(state, (), {})
        return state, state.num_steps

    return looped("NumPyro", step, kernel.init(key_of(1), 0, density.start(1)), 1)


def mclmc_gradients(density: Density) -> Loop:
    """BlackJAX's default integrator takes two gradients a step, which halves its other costs."""
    position, unravel = ravel_pytree(density.start(1))
    sampler = blackjax.mclmc(lambda x: -density.potential(unravel(x)), L=1.0, step_size=1e-3)

    def step(carried: Any) -> tuple[Any, int]:
        key, used = jax.random.split(carried[0])
        return (key, sampler.step(used, carried[1])[0]), 2

    return looped("BlackJAX", step, (key_of(1), sampler.init(position, key_of(2))), 500)


def svi_steps(density: Density) -> Loop:
    """For a textbook model."""
    shapes = {name: value.shape for name, value in density.start(0).items()}

    def model() -> None:
        params = {}
        for name, shape in shapes.items():
            prior: Any = density.noise_prior if name == "sigma" else dist.Normal()
            params[name] = numpyro.sample(name, prior.expand(shape).to_event())
        numpyro.sample("y", density.likelihood(params, density.x).to_event(1), obs=density.y)

    svi = SVI(model, AutoDiagonalNormal(model), numpyro.optim.Adam(0.01), Trace_ELBO())
    return looped("NumPyro", lambda state: (svi.update(state)[0], 1), svi.init(key_of(1)), 500)


class NutsChain:
    """A whole run of NumPyro's NUTS, with its own adaptation."""

    def __init__(self, density: Density, warmup: int, draws: int, dense: bool = False) -> None:
        kernel = NUTS(potential_fn=density.potential, dense_mass=dense)

        def step(state: Any, _: None) -> tuple[Any, Any]:
            state = kernel.sample(state, (), {})
            return state, (density.constrain(state.z)[0], state.num_steps)

        def chain(key: Any, start: Params) -> Any:
            state = kernel.init(key, warmup, start)
            params, steps = jax.lax.scan(step, state, length=warmup + draws)[1]
            return jax.tree.map(lambda values: values[warmup:], params), steps.sum()

        self.density = density
        self.compiled = Compiled(chain, key_of(0), density.start(0))

    def __call__(self, seed: int) -> tuple[Params, int]:
        """The draws, and the gradients that they and the warm-up took."""
        draws, gradients = self.compiled(key_of(seed), self.density.start(seed))
        return draws, int(gradients)


class MclmcChain:
    """BlackJAX's MCLMC with its own tuning, after the warm start that bnnd makes."""

    def __init__(self, density: Density, warmup: int, draws: int, thin: int) -> None:
        unravel = ravel_pytree(density.start(0))[1]

        def log_density(position: Any) -> Any:
            return -density.potential(unravel(position))

        def chain(key: Any, start: Params) -> Any:
            keys = jax.random.split(key, 3)
            position = ravel_pytree(warm_start(density, start))[0]
            kernel = blackjax.mcmc.mclmc.build_kernel()
            state, tuned, _ = blackjax.mclmc_find_L_and_step_size(
                kernel,
                warmup // 2,
                blackjax.mcmc.mclmc.init(position, log_density, keys[0]),
                keys[1],
                logdensity_fn=log_density,
                frac_tune1=0.8,
                frac_tune2=0.2,
                frac_tune3=0,
                diagonal_preconditioning=False,
            )
            sampler = blackjax.mclmc(log_density, L=tuned.L, step_size=tuned.step_size)

            def draw(state: Any, keys: Any) -> tuple[Any, Params]:
                state = jax.lax.scan(lambda s, k: (sampler.step(k, s)[0], None), state, keys)[0]
                return state, unravel(state.position)

            return jax.lax.scan(draw, state, jax.random.split(keys[2], (draws, thin // 2)))[1]

        self.density, self.gradients = density, warmup + draws * thin
        self.compiled = Compiled(chain, key_of(0), density.start(0))

    def __call__(self, seed: int) -> tuple[Params, int]:
        return self.compiled(key_of(seed), self.density.start(seed)), self.gradients


def warm_start(density: Density, params: Params) -> Params:
    """Adam on the squared error, and then the noise output set from the residuals."""
    adam = numpyro.optim.Adam(0.01)

    def squared_error(params: Params) -> Any:
        return jnp.mean((density.outputs(params, density.x)[0] - density.y) ** 2)

    def step(_: int, state: Any) -> Any:
        return adam.update(jax.grad(squared_error)(adam.get_params(state)), state)

    fitted: Params = adam.get_params(jax.lax.fori_loop(0, 500, step, adam.init(params)))
    last = f"layer{len(density.network.widths) - 2}"
    return fitted | {
        f"{last}.weight": fitted[f"{last}.weight"].at[1].set(0),
        f"{last}.bias": fitted[f"{last}.bias"].at[1].set(jnp.log(squared_error(fitted)) / 2),
    }


def mean_log_density(density: Density, draws: Params, x: Array, y: Array) -> float:
    each = jax.vmap(lambda params: density.likelihood(params, jnp.asarray(x)).log_prob(y))(draws)
    return float(jnp.mean(jax.nn.logsumexp(each, axis=0)) - np.log(len(each)))


def predicted_rows(density: Density, draws: Params, x: Array) -> Loop:
    """Means, sds and 90% intervals as NumPyro's Predictive gives them: by a sample for each draw.

    NumPy takes the quantiles, as its selection is many times faster than JAX's sort on a CPU.
    """

    def predict(key: Any, draws: Params, x: Any) -> Any:
        def one(drawn: Any) -> Any:
            likelihood = density.likelihood(drawn[1], x)
            return likelihood.mean, likelihood.variance, likelihood.sample(drawn[0])

        keys = jax.random.split(key, len(draws["layer0.weight"]))
        means, variances, samples = jax.lax.map(one, (keys, draws))
        return means.mean(axis=0), means.std(axis=0), jnp.sqrt(variances.mean(axis=0)), samples.T

    arguments = key_of(1), draws, jnp.asarray(x)
    compiled = Compiled(predict, *arguments)

    def advance() -> int:
        return int(np.quantile(compiled(*arguments)[-1], [0.05, 0.95], axis=1).shape[1])

    return Loop("NumPyro", advance, compiled.compile_seconds)
