"""Fit a CP decomposition by alternating least squares. The large tensor goes up only once."""

import numpy as np

import einwire

RANK = 5
MTTKRP = ["ijk,jr,kr->ir", "ijk,ir,kr->jr", "ijk,ir,jr->kr"]


def fit(einsum, tensor, sweeps=40):
    """Return the three factors. Only they, which are small, travel in each sweep."""
    start = np.random.default_rng(1)
    factors = [start.standard_normal((size, RANK)) for size in tensor.shape]
    for mode in [0, 1, 2] * sweeps:
        first, second = factors[:mode] + factors[mode + 1 :]
        product = np.asarray(einsum(MTTKRP[mode], tensor, first, second))
        factors[mode] = product @ np.linalg.inv((first.T @ first) * (second.T @ second))
    return factors


random = np.random.default_rng(0)
data = np.einsum("ir,jr,kr->ijk", *(random.standard_normal((n, RANK)) for n in (60, 50, 40)))

with einwire.local() as client:
    tensor = client.put(data)
    factors = fit(client.einsum, tensor)
    residual = tensor - client.einsum("ir,jr,kr->ijk", *factors, keep=True)
    error = float(np.sqrt((residual * residual).sum() / (tensor * tensor).sum()))

np.testing.assert_allclose(np.vstack(factors), np.vstack(fit(np.einsum, data)), atol=1e-6)
print(f"relative error {error:.1e}; the factors match NumPy's")
