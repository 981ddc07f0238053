// The stream, from the proto alone: it stores a matrix that is too large for a unary call, and then
// fetches its square roots and its greatest element.
//
//   npm install && node stream.mjs 127.0.0.1:50051
import { once } from "node:events";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const CHUNK_BYTES = 1 << 20;
const includeDirs = [fileURLToPath(new URL("../../proto", import.meta.url))];
const definition = loadSync("einwire/v1/service.proto", { includeDirs, longs: Number });
const { einwire } = grpc.loadPackageDefinition(definition);
const address = process.argv[2] ?? "127.0.0.1:50051";
const service = new einwire.v1.TensorService(address, grpc.credentials.createInsecure());
const stream = service.Exchange();
const replies = stream[Symbol.asyncIterator]();

// Sends one operation and the bytes that it declares, and returns the result's float32 numbers.
async function run(operation, data = Buffer.alloc(0)) {
  stream.write({ batch: { operations: [operation] } });
  for (let at = 0; at < data.length; at += CHUNK_BYTES) {
    if (!stream.write({ chunk: data.subarray(at, at + CHUNK_BYTES) })) await once(stream, "drain");
  }
  // The first chunk may share the result's message.
  let reply = (await replies.next()).value;
  const bytes = new Uint8Array(reply.result.tensor.streamedBytes ?? 0);
  for (let at = 0; ; reply = (await replies.next()).value) {
    bytes.set(reply.chunk ?? [], at);
    at += reply.chunk?.length ?? 0;
    if (at === bytes.length) return new Float32Array(bytes.buffer);
  }
}

const name = "example/large";
const data = Buffer.from(Float32Array.from({ length: 2000 * 1000 }, (_, i) => i).buffer);
const matrix = { spec: { dtype: "DATA_TYPE_FLOAT32", sizes: [2000, 1000] }, streamedBytes: data.length };
await run({ apply: { function: "identity", operands: [matrix] }, storeAs: name }, data);
const roots = await run({ apply: { function: "sqrt", operands: [{ name }] } });
const [greatest] = await run({ apply: { function: "max", operands: [{ name }] } });
stream.end();
await replies.next();
await promisify(service.DeleteTensor).call(service, { name });
service.close();

console.log(JSON.stringify({ greatest, count: roots.length, total: roots.reduce((a, b) => a + b) }));
