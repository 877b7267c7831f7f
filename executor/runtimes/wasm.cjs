// Serves onnxruntime-web's WebAssembly engine over the standard streams: node wasm.cjs THREADS FOLDER
// A message is a list of chunks, each after its length; the first is JSON and counts the others.
const fs = require("node:fs");
const path = require("node:path");

const ARRAYS = {
  float32: Float32Array, float64: Float64Array, float16: globalThis.Float16Array ?? Uint16Array,
  int8: Int8Array, int16: Int16Array, int32: Int32Array, int64: BigInt64Array, bool: Uint8Array,
  uint8: Uint8Array, uint16: Uint16Array, uint32: Uint32Array, uint64: BigUint64Array,
};
const sessions = new Map();

function read(length) {
  const bytes = new Uint8Array(length);
  for (let done = 0, count; done < length; done += count) {
    count = fs.readSync(0, bytes, done, length - done);
    if (!count) process.exit(); // The parent is gone.
  }
  return bytes;
}

function write(bytes) {
  for (let done = 0; done < bytes.length; ) done += fs.writeSync(1, bytes, done);
}

const readChunk = () => read(Number(new BigUint64Array(read(8).buffer)[0]));

function send(header, chunks = []) {
  for (const chunk of [Buffer.from(JSON.stringify({ ...header, chunks: chunks.length })), ...chunks]) {
    write(new Uint8Array(BigUint64Array.of(BigInt(chunk.length)).buffer));
    write(chunk);
  }
}

async function open(ort, { id, options, files }, [model, ...data]) {
  const externalData = files.map((name, index) => ({ path: name, data: data[index] }));
  sessions.set(id, await ort.InferenceSession.create(model, { ...options, externalData }));
  send({});
}

async function run(ort, { id, feeds, outputs }, chunks) {
  const tensors = feeds.map(({ name, type, dims, strings }, index) => [
    name,
    new ort.Tensor(type, strings ?? new ARRAYS[type](chunks[index].buffer), dims),
  ]);
  const found = await sessions.get(id).run(Object.fromEntries(tensors), outputs);
  const results = outputs.map((name) => found[name]);
  send(
    { results: results.map(({ type, dims, data }) => ({ type, dims, strings: type === "string" ? data : null })) },
    results.map(({ data }) => new Uint8Array(data.buffer ?? 0, data.byteOffset, data.byteLength)),
  );
}

async function serve(threads, folder) {
  console.log = console.error; // Standard output carries the answers.
  const paths = [folder, path.join(path.dirname(process.execPath), "..", "lib")];
  let ort;
  try {
    ort = require(require.resolve("onnxruntime-web", { paths }));
  } catch (error) {
    return send({ error: error.message.split("\n")[0] });
  }
  ort.env.wasm.numThreads = threads;
  ort.env.logLevel = "fatal";
  send({ version: ort.env.versions.web });
  for (;;) {
    const request = JSON.parse(Buffer.from(readChunk()));
    const chunks = Array.from({ length: request.chunks }, readChunk);
    try {
      for (const id of request.released) {
        await sessions.get(id)?.release();
        sessions.delete(id);
      }
      await (request.feeds ? run : open)(ort, request, chunks);
    } catch (error) {
      // After a trap, the engine's memory cannot be trusted.
      send({ error: String(error.message ?? error), trapped: error instanceof WebAssembly.RuntimeError });
    }
  }
}

serve(Number(process.argv[2]), process.argv[3]);
