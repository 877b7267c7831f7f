// Runs a model on onnxruntime-web's WebAssembly engine: node run.cjs MODEL < feeds.json
const fs = require("node:fs");
const ort = require("onnxruntime-web");

async function main() {
  ort.env.wasm.numThreads = 1;
  const session = await ort.InferenceSession.create(fs.readFileSync(process.argv[2]), {
    executionProviders: ["wasm"],
  });
  const feeds = {};
  for (const [name, { type, dims, data }] of Object.entries(JSON.parse(fs.readFileSync(0)))) {
    feeds[name] = new ort.Tensor(type, type === "int64" ? data.map(BigInt) : data, dims);
  }
  const results = {};
  for (const [name, { dims, data }] of Object.entries(await session.run(feeds))) {
    results[name] = { dims, data: Array.from(data, Number) };
  }
  console.log(JSON.stringify(results));
}

main();
