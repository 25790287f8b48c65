// Turns a cell that is written as a module into a script, since only a script's names last until the
// next cell. Each line keeps its number.
(require) => {
  "use strict";
  const Module = require("module");
  const { join } = require("path");
  const { pathToFileURL } = require("url");

  // Node carries Acorn for its own REPL, and gives it out in no other way.
  const source = process.binding("natives")["internal/deps/acorn/acorn/dist/acorn"];
  if (!source) throw new Error(`cells cannot use import with Node ${process.version}; use require`);
  const acorn = {};
  new Function("exports", "module", source)(acorn, {});

  // A cell counts as a file in the working directory.
  const file = () => join(process.cwd(), "[cell]");
  const load = (specifier, options) => {
    const parent = new Module(file());
    parent._compile("module.exports = (specifier, options) => import(specifier, options)", file());
    return parent.exports(specifier, options);
  };
  const loadNames = async (specifier, options, names) => {
    const namespace = await load(specifier, options);
    const missing = names.find((name) => !(name in namespace));
    if (missing === undefined) return namespace;
    throw new SyntaxError(`The module '${specifier}' has no export named '${missing}'`);
  };
  const meta = () => ({ url: pathToFileURL(file()).href, filename: file(), dirname: process.cwd() });
  const OWN = "__modules__";
  Object.defineProperty(globalThis, OWN, { value: { load, loadNames, meta } });

  const quote = JSON.stringify;
  const nameOf = (node) => node.name ?? node.value;

  const toDeclarations = ({ source, specifiers, attributes = [] }) => {
    const given = Object.fromEntries(attributes.map(({ key, value }) => [nameOf(key), value.value]));
    const isWhole = (it) => it.type === "ImportNamespaceSpecifier";
    const named = specifiers.filter((it) => !isWhole(it));
    const names = named.map(({ imported }) => (imported ? nameOf(imported) : "default"));
    const call = `await ${OWN}.loadNames(${source.raw}, ${quote({ with: given })}, ${quote(names)})`;
    const pattern = named.map(({ local }, index) => `${quote(names[index])}: ${local.name}`);
    const targets = [`{${pattern}}`, ...specifiers.filter(isWhole).map((it) => it.local.name)];
    return targets.map((target) => `const ${target} = ${call};`).join("");
  };

  // Calls `replace` with the start and the end of each part of `node` that a script cannot have.
  const visit = (node, code, replace) => {
    const { type, start, end, declaration } = node;
    if (type === "ImportExpression") replace(start, start + "import".length, `${OWN}.load`);
    else if (type === "MetaProperty" && node.meta.name === "import") replace(start, end, `${OWN}.meta()`);
    else if (type === "ImportDeclaration" || (type.startsWith("Export") && !declaration)) {
      return replace(start, end, ";");
    } else if (type === "ExportNamedDeclaration" || declaration?.id) {
      replace(start, declaration.start, ";");
    } else if (type === "ExportDefaultDeclaration") {
      replace(start, code.indexOf("default", start) + "default".length, `;${OWN}.default =`);
    }
    for (const child of Object.values(node).flat()) {
      if (typeof child?.type === "string") visit(child, code, replace);
    }
  };

  const parse = (code) => {
    // As a script, it need not be in strict mode.
    const options = { allowImportExportEverywhere: true, allowAwaitOutsideFunction: true };
    try {
      return acorn.parse(code, { ...options, ecmaVersion: "latest" });
    } catch (error) {
      // V8 would blame the first `import`.
      throw Object.assign(new SyntaxError(error.message), { stack: String(error) });
    }
  };

  return (code) => {
    const tree = parse(code);
    const edits = [];
    visit(tree, code, (start, end, text) => edits.push({ start, end, text }));
    let script = code;
    for (const { start, end, text } of edits.sort((a, b) => b.start - a.start)) {
      const newlines = code.slice(start, end).replace(/[^\n]/g, "");
      script = script.slice(0, start) + text + newlines + script.slice(end);
    }
    // Imports come first, wherever they stand.
    return tree.body.filter((it) => it.type === "ImportDeclaration").map(toDeclarations).join("") + script;
  };
};
