// Interpreted, baseline and optimised code, built-ins that call back, regular expressions and GC.
function fib(n) { return n < 2 ? n : fib(n - 1) + fib(n - 2); }
function sortKeys(count) {
  const keys = Array.from({length: count}, (_, i) => ({key: (i * 2654435761) % 1000003}));
  return keys.sort((a, b) => a.key - b.key)[0].key;
}
function matchWords(count) {
  let found = 0;
  for (let i = 0; i < count; i++) found += /(\w+)-(\d+)$/.test(`some words and-${i}`);
  return found;
}
function roundTrip(count) {
  return JSON.parse(JSON.stringify(Array.from({length: count}, (_, i) => ({i, text: "t" + i})))).length;
}
const rounds = Number(process.argv[2] ?? 12);
let sum = 0;
for (let i = 0; i < rounds; i++) sum += fib(32) + sortKeys(50000) + matchWords(100000) + roundTrip(30000);
console.log(sum);
