// The worker that solves proofs of work, off the page's thread.
import { sha256Hasher } from "./sha256.js";

async function argon2Hasher({ salt, kibibytes }) {
  const { argon2id } = await import("../static/vendor/argon2id.js");
  const options = { salt, memorySize: kibibytes, iterations: 1, parallelism: 1, hashLength: 32 };
  const password = new Uint8Array(4);
  return async (number) => {
    new DataView(password.buffer).setUint32(0, number);
    return parseInt((await argon2id({ ...options, password })).slice(0, 8), 16);
  };
}

async function solve(task) {
  const slow = task.algorithm === "argon2id";
  const hash = slow ? await argon2Hasher(task) : sha256Hasher(task);
  const solution = [];
  for (let number = 0; solution.length < task.count; number++) {
    if ((slow ? await hash(number) : hash(number)) < task.threshold) {
      solution.push(number);
      postMessage({ solution });
    }
  }
}

onmessage = ({ data }) => solve(data).catch(() => postMessage({}));
