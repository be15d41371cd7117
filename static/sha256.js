// SHA-256 (FIPS 180-4) for a proof of work, which hashes one short message again and again and reads four bytes.
// Plain HTTP pages have no crypto.subtle, and a general library would take a sixth of the widget's size.
const PRIMES = [];
for (let number = 2; PRIMES.length < 64; number++) if (PRIMES.every((prime) => number % prime)) PRIMES.push(number);
const ROUND_CONSTANTS = Int32Array.from(PRIMES, (prime) => (Math.cbrt(prime) % 1) * 2 ** 32);
const INITIAL = Int32Array.from(PRIMES, (prime) => (Math.sqrt(prime) % 1) * 2 ** 32);
const rotate = (word, bits) => (word >>> bits) | (word << (32 - bits));

/** A function from a number to the first word of the hash of the salt (51 bytes at most) and that number. */
export function sha256Hasher({ salt }) {
  const block = new DataView(new ArrayBuffer(64));
  const { written } = new TextEncoder().encodeInto(salt, new Uint8Array(block.buffer));
  block.setUint8(written + 4, 0x80);
  block.setUint32(60, 8 * (written + 4));
  const schedule = new Int32Array(64);

  return (number) => {
    block.setUint32(written, number);
    let a = INITIAL[0], b = INITIAL[1], c = INITIAL[2], d = INITIAL[3];
    let e = INITIAL[4], f = INITIAL[5], g = INITIAL[6], h = INITIAL[7];
    for (let t = 0; t < 64; t++) {
      if (t < 16) {
        schedule[t] = block.getInt32(4 * t);
      } else {
        const x = schedule[t - 15], y = schedule[t - 2];
        const mixed = (rotate(x, 7) ^ rotate(x, 18) ^ (x >>> 3)) + (rotate(y, 17) ^ rotate(y, 19) ^ (y >>> 10));
        schedule[t] = mixed + schedule[t - 7] + schedule[t - 16];
      }
      const first = h + (rotate(e, 6) ^ rotate(e, 11) ^ rotate(e, 25)) + ((e & f) ^ (~e & g)) + ROUND_CONSTANTS[t] + schedule[t];
      const second = (rotate(a, 2) ^ rotate(a, 13) ^ rotate(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
      h = g; g = f; f = e; e = (d + first) | 0;
      d = c; c = b; b = a; a = (first + second) | 0;
    }
    return (a + INITIAL[0]) >>> 0;
  };
}
