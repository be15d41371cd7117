// The worker that solves proofs of work.
import { sha256 } from "./vendor/sha256.js";

async function argon2Hasher({ salt, kibibytes }) {
  const { argon2id } = await import("./vendor/argon2id.js");
  const options = { salt, memorySize: kibibytes, iterations: 1, parallelism: 1, hashLength: 32, outputType: "binary" };
  return (message) => argon2id({ ...options, password: message.slice(-4) });
}

async function solve(task) {
  const slowHash = task.algorithm === "argon2id" && (await argon2Hasher(task));
  const message = new TextEncoder().encode(`${task.salt}0000`);
  const view = new DataView(message.buffer);
  const solution = [];
  for (let number = 0; solution.length < task.count; number++) {
    view.setUint32(message.length - 4, number);
    const digest = slowHash ? await slowHash(message) : sha256(message);
    if (((digest[0] << 24) | (digest[1] << 16) | (digest[2] << 8) | digest[3]) >>> 0 < task.threshold) {
      solution.push(number);
      postMessage({ solution });
    }
  }
}

onmessage = ({ data }) => solve(data).catch(() => postMessage({}));
