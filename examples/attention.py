"""Multi-head attention on named weights, which any client of the server could open."""

import numpy as np

import einwire

HEADS, WIDTH = 4, 64


def attention(tokens, weights):
    batch, length, _ = tokens.shape
    query, key, value = ((tokens @ weights[n]).reshape(batch, length, HEADS, -1) for n in range(3))
    scores = np.einsum("bthd,bshd->bhts", query, key) * (WIDTH // HEADS) ** -0.5
    shares = np.exp(scores - np.max(scores, axis=-1, keepdims=True))
    shares = shares / np.sum(shares, axis=-1, keepdims=True)
    return np.einsum("bhts,bshd->bthd", shares, value).reshape(batch, length, WIDTH) @ weights[3]


random = np.random.default_rng(0)
weights = random.standard_normal((4, WIDTH, WIDTH), "float32") / 8
tokens = random.standard_normal((2, 32, WIDTH), "float32")

with einwire.local() as client:
    client.put(weights, name="attention/weights")  # Once, by whoever publishes the model.
    result = attention(client.put(tokens), client.open("attention/weights")).numpy()
    client.delete("attention/weights")

np.testing.assert_allclose(result, attention(tokens, weights), atol=1e-5)
print(f"{result.dtype}{list(result.shape)} matches NumPy's")
