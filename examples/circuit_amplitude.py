"""One amplitude of a random quantum circuit, contracted in slices by cotengra on the server."""

import cotengra
import numpy as np

import einwire

QUBITS, DEPTH = 14, 12

random = np.random.default_rng(0)
zero = np.array([1, 0], complex)
state = np.zeros((2,) * QUBITS, complex)
state.flat[0] = 1

# The network has a label for each stretch of wire. NumPy evolves the whole state beside it.
wires = [f"{qubit}.0" for qubit in range(QUBITS)]
arrays, inputs = [zero] * QUBITS, [(wire,) for wire in wires]
for layer in range(1, DEPTH + 1):
    for q in range(layer % 2, QUBITS - 1, 2):
        noise = random.standard_normal((4, 4)) + 1j * random.standard_normal((4, 4))
        gate = np.linalg.qr(noise).Q.reshape(2, 2, 2, 2)
        before, wires[q : q + 2] = wires[q : q + 2], (f"{q}.{layer}", f"{q + 1}.{layer}")
        arrays.append(gate)
        inputs.append((*wires[q : q + 2], *before))
        state = np.moveaxis(np.tensordot(gate, state, ((2, 3), (q, q + 1))), (0, 1), (q, q + 1))
arrays += [zero] * QUBITS
inputs += [(wire,) for wire in wires]

sizes = {label: 2 for term in inputs for label in term}
tree = cotengra.array_contract_tree(inputs, (), sizes, optimize="greedy").slice(target_slices=16)

with einwire.local() as client:
    amplitude = complex(tree.contract([client.put(array) for array in arrays]))
    print(f"<0|C|0> = {amplitude:.6f} in {tree.nslices} slices, with {client.stats()}")

np.testing.assert_allclose(amplitude, state.flat[0], atol=1e-12)
