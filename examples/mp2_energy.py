"""An MP2 correlation energy. The same function runs on NumPy arrays and on the server."""

import numpy as np

import einwire

ORBITALS, OCCUPIED = 24, 5


def mp2_energy(integrals, coefficients, energies):
    occupied, virtual = coefficients[:, :OCCUPIED], coefficients[:, OCCUPIED:]
    ovov = np.einsum(
        "pqrs,pi,qa,rj,sb->iajb", integrals, occupied, virtual, occupied, virtual, optimize=True
    )
    gaps = energies[:OCCUPIED, None] - energies[None, OCCUPIED:]
    amplitudes = ovov / (gaps.reshape(OCCUPIED, -1, 1, 1) + gaps)
    return float(np.einsum("iajb,iajb->", amplitudes, 2 * ovov - ovov.transpose(0, 3, 2, 1)))


# Made-up integrals with the symmetry of real ones.
random = np.random.default_rng(0)
fitted = random.standard_normal((40, ORBITALS, ORBITALS)) / 50
fitted += fitted.transpose(0, 2, 1)
molecule = (
    np.einsum("Ppq,Prs->pqrs", fitted, fitted),
    np.linalg.qr(random.standard_normal((ORBITALS, ORBITALS))).Q,
    np.concatenate([np.linspace(-2, -0.5, OCCUPIED), np.linspace(0.2, 3, ORBITALS - OCCUPIED)]),
)

with einwire.local() as client:
    energy = mp2_energy(*map(client.put, molecule))
    print(f"E(MP2) = {energy:.10f}, with {client.stats()}")

np.testing.assert_allclose(energy, mp2_energy(*molecule), rtol=1e-12)
