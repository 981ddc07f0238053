// A client that needs only the proto: it stores a matrix by name, uses it, and deletes it.
//
//   npm install && node client.mjs 127.0.0.1:50051
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
const { einwire } = grpc.loadPackageDefinition(loadSync("einwire/v1/service.proto", { includeDirs }));
const address = process.argv[2] ?? "127.0.0.1:50051";
const service = new einwire.v1.TensorService(address, grpc.credentials.createInsecure());
const call = (method, request) => promisify(service[method]).call(service, request);

const tensor = (sizes, numbers) => ({
  spec: { dtype: "DATA_TYPE_FLOAT32", sizes },
  data: Buffer.from(Float32Array.from(numbers).buffer),
});

await call("PutTensor", { name: "example/matrix", tensor: tensor([2, 3], [1, 2, 3, 4, 5, 6]) });
const { result } = await call("Einsum", {
  subscripts: "ij,bj->bi",
  operands: [{ name: "example/matrix" }, tensor([2, 3], [1, 0, -1, 0.5, 0.5, 0.5])],
});
const { results } = await call("Apply", { function: "sum", operands: [{ name: "example/matrix" }], asValues: true });
await call("DeleteTensor", { name: "example/matrix" });
service.close();

const numbers = new Float32Array(Uint8Array.from(result.data).buffer);
console.log(JSON.stringify({ sizes: result.spec.sizes.map(Number), numbers: [...numbers], sum: results[0].values.reals[0] }));
