// Typical code, which is run before the snapshot and again to find its working set.
console.log(1 + 1);
console.log(`${[1, 2, 3].map((number) => number * number).join()} of`, { a: 1.5 });
