// Takes the types out of a cell. Nothing checks them.
(require) => {
  "use strict";
  const { createRequire, stripTypeScriptTypes } = require("module");

  const findCompiler = () => {
    try {
      const compiler = createRequire(`${process.cwd()}/`)("typescript");
      return compiler.transpileModule && compiler;
    } catch (error) {
      if (error.code !== "MODULE_NOT_FOUND") throw error;
    }
  };

  const compile = (ts, code) => {
    // A name that is imported for a later cell must stay.
    const compilerOptions = { target: "esnext", module: "esnext", verbatimModuleSyntax: true };
    const done = ts.transpileModule(code, { compilerOptions, reportDiagnostics: true });
    const fault = done.diagnostics.find((it) => it.file);
    if (fault) throw new SyntaxError(ts.flattenDiagnosticMessageText(fault.messageText, "\n"));
    // It would be the value of a cell that has none.
    return done.outputText.replace(/^"use strict";/, "");
  };

  const strip = (code, mode) => {
    // Node calls this experimental.
    const { emitWarning } = process;
    process.emitWarning = () => {};
    try {
      return stripTypeScriptTypes(code, { mode });
    } finally {
      process.emitWarning = emitWarning;
    }
  };

  // An enum or a namespace needs more than stripping, which only some versions of Node offer.
  const transform = (code, refusal) => {
    try {
      return strip(code, "transform");
    } catch (error) {
      throw error.code === "ERR_INVALID_ARG_VALUE" ? refusal : error;
    }
  };

  return (code) => {
    let refusal;
    try {
      if (stripTypeScriptTypes) return strip(code, "strip");
    } catch (error) {
      if (error.code !== "ERR_UNSUPPORTED_TYPESCRIPT_SYNTAX") throw error;
      refusal = error;
    }
    const compiler = findCompiler();
    if (compiler) return compile(compiler, code);
    if (refusal) return transform(code, refusal);
    const message = `TypeScript needs Node 22.13 or later, or the package typescript 5 or 6; this is Node ${process.version}`;
    throw Object.assign(new Error(message), { stack: "" });
  };
};
