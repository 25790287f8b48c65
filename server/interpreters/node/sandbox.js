// What an interpreter must do because it runs in a sandbox. `user` is the one whom commands run as.
(require, generators, user) => {
  const { readFileSync, writeFileSync } = require("fs");
  const { performance } = require("perf_hooks");

  // That user can change what root's cells make.
  if (process.geteuid() === 0 && user !== "0") {
    // Git then trusts that user's repositories.
    process.env.SUDO_UID ??= user;
    try {
      writeFileSync("/proc/thawbox/co_owner", user);
    } catch {
      // A stored sandbox keeps the kernel that it had.
    }
  }

  const bootId = () => readFileSync("/proc/sys/kernel/random/boot_id", "utf8");
  let boot = bootId();
  const reseedIfCopied = () => {
    const earlier = boot;
    if ((boot = bootId()) === earlier) return;
    generators.resetMathRandom();
    generators.expireOpenSsl();
    generators.dropCachedEntropy();
  };
  // Timers and servers need not wait for the next cell.
  process.on("SIGURG", reseedIfCopied);

  // The output of a process that a cell has started may still be on its way at the cell's end.
  const LINGER_MS = 250;
  const { setTimeout: sleep } = require("timers/promises");
  const load = () => readFileSync("/proc/loadavg", "utf8").split(" ");
  const lastPid = () => load()[4];
  const waitForHelpers = async () => {
    const end = performance.now() + LINGER_MS;
    while (performance.now() < end && !load()[3].startsWith("1/")) await sleep(1);
  };

  return { reseedIfCopied, lastPid, waitForHelpers };
};
