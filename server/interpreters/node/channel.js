// The way to the host, into which it leads the standard streams. The other side, which describes the
// messages, is server/src/guest/relay.rs.
() => {
  const out = process.stdout.write.bind(process.stdout);
  let order = "";
  const write = (line) => out(`${order} ${line}\n`);
  // Half of a surrogate pair does not survive this, and could not be read as JSON.
  const clean = (_, it) => (typeof it === "string" ? Buffer.from(it).toString() : it);
  const send = (type, fields) => write(JSON.stringify({ type, ...fields }, clean));
  for (const name of ["stdout", "stderr"]) {
    process[name].write = (data, encoding, done = encoding) => {
      send(name, { text: Buffer.from(data).toString(), timestamp: Date.now() * 1e6 });
      if (typeof done === "function") process.nextTick(done);
      return true;
    };
  }

  const begin = (id) => {
    order = id;
    write("begin");
  };
  return { begin, send, end: () => write("end") };
};
