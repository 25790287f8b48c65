// Drives a real browser to a sandbox's ports. test_names.py has started the servers, and names them.
const assert = require("assert/strict");
const { Sandbox } = require("e2b");
const { chromium } = require("playwright-core");

const plan = JSON.parse(process.argv[2]);

async function viteReloadsAModuleInPlace(page) {
  const box = await Sandbox.connect(plan.sandbox);
  const connected = page.waitForEvent("console", (it) => it.text() === "[vite] connected.");
  await page.goto(plan.vite + plan.login);
  await Promise.all([connected, page.getByText("first").waitFor()]);
  assert.equal(page.url(), plan.vite);
  assert.equal(await page.evaluate(() => document.cookie), "");

  await page.evaluate(() => (window.isSamePage = true));
  const source = await box.files.read("/app/main.js");
  await box.files.write("/app/main.js", source.replace("first", "second"));
  await page.getByText("second").waitFor();
  assert.equal(await page.evaluate(() => window.isSamePage), true);
}

// Runs in a page. None of these may reach the guest, which notes what does.
async function askInEveryWay(url) {
  const load = (tag, path) =>
    new Promise((done) => {
      const parts = { src: url + path, referrerPolicy: "no-referrer", onload: done, onerror: done };
      document.documentElement.append(Object.assign(document.createElement(tag), parts));
    });
  const options = { credentials: "include", mode: "no-cors" };
  await Promise.allSettled([
    ...["img", "script", "iframe"].map((tag) => load(tag, tag)),
    fetch(url + "cors", { credentials: "include" }),
    fetch(url + "get", options),
    fetch(url + "post", { ...options, method: "POST", body: "x" }),
    new Promise((done) => (new WebSocket(url.replace("http", "ws") + "socket").onclose = done)),
  ]);
}

async function submit(page, action) {
  const markup = `<form method="post" action="${action}"><button>Go</button></form>`;
  await page.setContent(`<meta name="referrer" content="no-referrer">${markup}`);
  const [response] = await Promise.all([page.waitForNavigation(), page.getByText("Go").click()]);
  return response.status();
}

async function otherPagesAreKeptOut(page) {
  assert.equal((await page.goto(plan.echo + plan.login)).status(), 200);
  assert.equal(await submit(page, plan.echo + "own-form"), 200);

  // The last has the sandbox's very name, at a TCP port where another program listens.
  const twin = Object.assign(new URL(plan.echo), { port: new URL(plan.elsewhere).port }).href;
  for (const site of [plan.elsewhere, plan.neighbour, twin]) {
    assert.equal((await page.goto(site)).status(), 200);
    await page.evaluate(askInEveryWay, plan.echo);
    assert.equal(await submit(page, plan.echo + "form"), 403);
  }

  await page.goto(plan.elsewhere);
  await page.setContent(`<a href="${plan.echo}confirmed">A link</a>`);
  await page.getByText("A link").click();
  await page.getByText("Open it").click();
  await page.getByText("GET /confirmed").waitFor();
}

(async () => {
  // Playwright itself turns off the browser's background traffic, and its sandbox.
  const args = ["--disable-gpu", "--disable-quic"];
  const browser = await chromium.launch({ executablePath: plan.browser, args });
  try {
    const page = await browser.newPage();
    page.setDefaultTimeout(60_000);
    await viteReloadsAModuleInPlace(page);
    await otherPagesAreKeptOut(page);
  } finally {
    await browser.close();
  }
  console.log("done");
})();
